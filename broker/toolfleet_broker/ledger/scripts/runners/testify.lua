#!lua flags=allow-oom
-- Takes a page of what a runner did and heard of in the time that Redis may have lost. See lib/doubt.lua.
-- In:  a `Testimony` of witness.py.
-- Out: nothing.
local steps = require('steps')
local cancelling = require('cancelling')
local doubt = require('doubt')
local tasks = require('tasks')

-- `note` is as doubt.tell_of_cancellation takes it.
local function cancel_again(step, note)
  if note.task then return tasks.revoke(step, note.task, false) end
  if note.index then return cancelling.cancel_call(step, note.batch, note.index, false, note.cause) end
  cancelling.cancel(step, note.batch, note.cause)
end

return steps.write(function(step, testimony)
  for _, run in ipairs(testimony.runs) do
    if run.cancelled then cancel_again(step, run.cancelled) else doubt.note_run(step, run) end
  end
  if testimony.is_last then doubt.note_witness(step, testimony.runner, testimony.complete, testimony.others) end
end)
