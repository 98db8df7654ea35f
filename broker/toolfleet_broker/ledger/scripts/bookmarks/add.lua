#!lua flags=allow-oom
-- Adds a batch to a bookmark, which then lasts at least `ttl` more milliseconds.
-- In:  name, batch, ttl.
-- Out: replicas.
local steps = require('steps')
local bookmarks = require('bookmarks')
local inquiries = require('inquiries')

return steps.write(function(step, entry)
  if bookmarks.add(step, entry) then inquiries.tell_a_witness(step, {bookmarked = entry}) end
  return {replicas = require('server').replicas_to_confirm(step)}
end)
