#!lua flags=no-writes
-- Reads a bookmark.
-- In:  name, limit.
-- Out: batches, the oldest first.
local steps = require('steps')
local bookmarks = require('bookmarks')

return steps.read(function(_, request)
  return {batches = redis.call('ZRANGE', bookmarks.key(request.name), 0, request.limit - 1)}
end)
