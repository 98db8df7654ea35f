#!lua flags=allow-oom
-- Removes a finished batch, at once or, if follow-ups still need it, when they have finished.
-- In:  batch.
-- Out: an outcome: deleted, unfinished or not_found.
local steps = require('steps')
local batches = require('batches')
local retention = require('retention')

return steps.write(function(step, request)
  local batch = batches.find(step, request.batch)
  if not batch then return {outcome = 'not_found'} end
  if not batches.is_finished(batch) then return {outcome = 'unfinished'} end
  if batch.expires then retention.forget_batch(step, batch.id) else redis.call('HSET', batch.hash, 'retention', 0) end
  return {outcome = 'deleted'}
end)
