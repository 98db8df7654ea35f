#!lua flags=allow-oom
-- Takes a batch out of a bookmark.
-- In:  name, batch.
-- Out: removed: whether it was there.
local steps = require('steps')
local bookmarks = require('bookmarks')
local inquiries = require('inquiries')

return steps.write(function(step, entry)
  local removed = bookmarks.remove(entry)
  if removed then inquiries.tell_a_witness(step, {unmarked = entry}) end
  return {removed = removed}
end)
