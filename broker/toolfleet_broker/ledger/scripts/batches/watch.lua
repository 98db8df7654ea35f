#!lua flags=allow-oom
-- Reads as `read` does, and has a client told when the batch ends.
-- In:  batch, skip, with_head, client, each_change (to be told of every change too).
-- Out: page, unless there is no such batch.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local reading = require('reading')

return steps.write(function(step, request)
  local batch = batches.find(step, request.batch)
  if not batch then return end
  if not batches.is_finished(batch) then
    hashes.add_to_list(batch.hash, 'watchers', request.client)
    if request.each_change then hashes.add_to_list(batch.hash, 'streams', request.client) end
  end
  return {page = reading.page(step, batch, request.skip, request.with_head)}
end)
