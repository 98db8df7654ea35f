#!lua flags=allow-oom
-- Adds a batch to a bookmark, which then lasts at least `ttl` more milliseconds.
-- In:  name, batch, ttl.
-- Out: nothing.
local steps = require('steps')
local batches = require('batches')
local bookmarks = require('bookmarks')
local copies = require('copies')
local timers = require('timers')

return steps.write(function(step, request)
  redis.call('ZADD', bookmarks.key(request.name), 'NX', step.stamp, request.batch)
  local earlier = tonumber(redis.call('ZSCORE', timers.EXPIRIES, 'bookmarks ' .. request.name) or 0)
  timers.set_expiry(step, 'bookmarks', request.name, math.max(earlier, step.now + request.ttl))
  local identity = redis.call('HGET', batches.key(request.batch), 'identity')
  copies.note(step, identity, {'bookmark', request.name}, request.ttl)
end)
