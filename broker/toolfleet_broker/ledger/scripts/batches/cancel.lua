#!lua flags=allow-oom
-- Cancels a batch, a page of calls at a time, and fires the timers that this makes due.
-- In:  batch.
-- Out: found, replicas (that must confirm it), and `more` while calls remain.
local steps = require('steps')
local batches = require('batches')
local cancelling = require('cancelling')
local due = require('due')

return steps.write(function(step, request)
  if not batches.find(step, request.batch) then return end
  local more = cancelling.cancel(step, request.batch, 'cancelled')
  due.fire(step)
  return {found = true, more = more, replicas = require('server').replicas_to_confirm(step)}
end)
