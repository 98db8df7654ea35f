#!lua flags=no-writes
-- Finds the batch that has a key.
-- In:  key (its digest).
-- Out: batch, unless there is none.
local steps = require('steps')
local batches = require('batches')

return steps.read(function(step, request)
  local id = redis.call('GET', batches.KEY .. request.key)
  return {batch = id and batches.find(step, id) and id}
end)
