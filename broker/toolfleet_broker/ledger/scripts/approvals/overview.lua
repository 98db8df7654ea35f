#!lua flags=no-writes
-- Reads what is common to all approvals.
-- In:  nothing.
-- Out: changes (a count that grows with each), audiences (the values of the facet `roles` that are in use).
local steps = require('steps')
local approvals = require('approvals')
local index = require('approval_index')

return steps.read(function()
  return {changes = redis.call('GET', approvals.CHANGES), audiences = redis.call('SMEMBERS', index.AUDIENCES)}
end)
