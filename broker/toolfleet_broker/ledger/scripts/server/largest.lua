#!lua flags=no-writes
-- Says what takes the most memory.
-- In:  most.
-- Out: batches, largest first, each a `LargeBatch` of server.py, and the sizes of lib/sizes.lua.
local steps = require('steps')
local batches = require('batches')
local sizes = require('sizes')

return steps.read(function(_, request)
  local found = {}
  for _, id in ipairs(redis.call('ZREVRANGE', batches.LARGE, 0, request.most - 1)) do
    local batch = batches.load(id)
    local bytes = redis.call('ZSCORE', batches.LARGE, id)
    local done = batch and batches.is_finished(batch)
    found[#found + 1] = batch and {id = id, bytes = bytes, done = done, undelivered = done and not batch.expires}
  end
  return {batches = found, sizes = sizes.all()}
end)
