-- A bookmark is a sorted set of batch ids, scored by when each was added.
local steps = require('steps')
local timers = require('timers')

local bookmarks = {}

function bookmarks.key(name)
  return steps.PREFIX .. 'bookmarks:' .. name
end

function bookmarks.forget(_, name)
  redis.call('DEL', bookmarks.key(name))
  timers.clear_expiry('bookmarks', name)
end

return bookmarks
