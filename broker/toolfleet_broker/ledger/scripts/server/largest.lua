#!lua flags=no-writes
-- Lists the batches that take the most memory.
-- In:  most.
-- Out: batches, largest first: each with its id, bytes, and whether it is done.
local steps = require('steps')
local batches = require('batches')

return steps.read(function(_, request)
  local found = {}
  for _, id in ipairs(redis.call('ZREVRANGE', batches.LARGE, 0, request.most - 1)) do
    local batch = batches.load(id)
    local bytes = redis.call('ZSCORE', batches.LARGE, id)
    found[#found + 1] = batch and {id = id, bytes = bytes, done = batches.is_finished(batch)}
  end
  return {batches = found}
end)
