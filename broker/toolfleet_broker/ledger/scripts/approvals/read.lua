#!lua flags=no-writes
-- Reads approvals. It stops early once it has read many bytes.
-- In:  ids, decider (optional; see lib/votes.lua).
-- Out: approvals, without those that are gone, and `read`: how many of the ids it dealt with.
local steps = require('steps')
local reading = require('approval_reading')

local MOST_BYTES = 1048576

return steps.read(function(step, request)
  local found, read, bytes = {}, 0, 0
  while read < #request.ids and bytes < MOST_BYTES do
    read = read + 1
    local approval, size = reading.describe(step, request.ids[read], request.decider)
    found[#found + 1], bytes = approval, bytes + (size or 0)
  end
  return {approvals = found, read = read}
end)
