#!lua flags=allow-oom
-- Takes a page of what a runner did and heard of in the time that Redis may have lost. See lib/inquiries.lua.
-- In:  a `Testimony` of witness.py.
-- Out: nothing.
local steps = require('steps')
local cancelling = require('cancelling')
local inquiries = require('inquiries')
local tasks = require('tasks')

-- `note` is as inquiries.tell_of_cancellation takes it.
local function cancel_again(step, note)
  if note.task then return tasks.revoke(step, note.task, false) end
  if note.index then return cancelling.cancel_call(step, note.batch, note.index, false, note.cause) end
  cancelling.cancel(step, note.batch, note.cause)
end

return steps.write(function(step, testimony)
  for _, run in ipairs(testimony.runs) do
    if run.cancelled then cancel_again(step, run.cancelled) else inquiries.note_run(step, run) end
  end
  if testimony.is_last then inquiries.note_witness(step, testimony.runner, testimony.complete, testimony.others) end
end)
