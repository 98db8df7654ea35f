#!lua flags=no-writes
-- Reads the few facts about a batch that cost the same however large it is.
-- In:  batch.
-- Out: summary (a `BatchSummary` of batches.py), unless there is no such batch.
local steps = require('steps')
local batches = require('batches')

return steps.read(function(step, request)
  local batch = batches.find(step, request.batch)
  if not batch then return end
  return {summary = {owner = batch.owner, calls = batch.calls, settled = batch.settled, result_bytes = batch.bytes}}
end)
