#!lua flags=allow-oom
-- Takes a batch out of a bookmark.
-- In:  name, batch.
-- Out: removed: whether it was there.
local steps = require('steps')
local bookmarks = require('bookmarks')
local timers = require('timers')

return steps.write(function(_, request)
  local key = bookmarks.key(request.name)
  local removed = redis.call('ZREM', key, request.batch) == 1
  if redis.call('EXISTS', key) == 0 then timers.clear_expiry('bookmarks', request.name) end
  return {removed = removed}
end)
