-- A bookmark is a sorted set of batch ids, scored by when each was added.
local steps = require('steps')
local batches = require('batches')
local copies = require('copies')
local timers = require('timers')

local bookmarks = {}

function bookmarks.key(name)
  return steps.PREFIX .. 'bookmarks:' .. name
end

-- `entry` is {name, batch, ttl}. Returns whether it is new.
function bookmarks.add(step, entry)
  local is_new = redis.call('ZADD', bookmarks.key(entry.name), 'NX', step.stamp, entry.batch) == 1
  local earlier = tonumber(redis.call('ZSCORE', timers.EXPIRIES, 'bookmarks ' .. entry.name) or 0)
  timers.set_expiry(step, 'bookmarks', entry.name, math.max(earlier, step.now + entry.ttl))
  local identity = redis.call('HGET', batches.key(entry.batch), 'identity')
  copies.note(step, identity, {'bookmark', entry.name}, entry.ttl)
  return is_new
end

-- Returns whether it was there.
function bookmarks.remove(entry)
  local key = bookmarks.key(entry.name)
  local removed = redis.call('ZREM', key, entry.batch) == 1
  if redis.call('EXISTS', key) == 0 then timers.clear_expiry('bookmarks', entry.name) end
  return removed
end

function bookmarks.forget(_, name)
  redis.call('DEL', bookmarks.key(name))
  timers.clear_expiry('bookmarks', name)
end

return bookmarks
