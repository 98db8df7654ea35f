#!lua flags=allow-oom
-- Takes a page of what a runner did and heard of in the time that Redis may have lost. See lib/inquiries.lua.
-- In:  a `Testimony` of witness.py.
-- Out: nothing.
local steps = require('steps')
local bookmarks = require('bookmarks')
local cancelling = require('cancelling')
local doubt = require('doubt')
local inquiries = require('inquiries')
local tasks = require('tasks')

-- `note` has a revoked Celery `task`, or a `batch` with its `cause` and perhaps one call's `index`.
local function cancel_again(step, note)
  if note.task then return tasks.revoke(step, note.task, false) end
  if note.index then return cancelling.cancel_call(step, note.batch, note.index, false, note.cause) end
  cancelling.cancel(step, note.batch, note.cause)
end

local function hear(step, note)
  if note.cancelled then return cancel_again(step, note.cancelled) end
  if note.asked then return doubt.note_asked(step, note.asked) end
  if note.bookmarked then return bookmarks.add(step, note.bookmarked) end
  if note.unmarked then return bookmarks.remove(note.unmarked) end
  inquiries.note_run(step, note)
end

return steps.write(function(step, testimony)
  for _, note in ipairs(testimony.runs) do hear(step, note) end
  if testimony.is_last then inquiries.note_witness(step, testimony.runner, testimony.complete, testimony.others) end
end)
