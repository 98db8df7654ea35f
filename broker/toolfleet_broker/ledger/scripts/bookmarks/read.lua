#!lua flags=no-writes
-- Reads a bookmark.
-- In:  name, limit.
-- Out: batches, the oldest first, and awaits_witnesses: Redis has lost writes, and they may yet change it.
local steps = require('steps')
local bookmarks = require('bookmarks')
local inquiries = require('inquiries')

return steps.read(function(step, request)
  return {
    batches = redis.call('ZRANGE', bookmarks.key(request.name), 0, request.limit - 1),
    awaits_witnesses = inquiries.awaits_witnesses(step),
  }
end)
