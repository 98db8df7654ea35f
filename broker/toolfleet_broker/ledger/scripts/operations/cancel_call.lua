#!lua flags=allow-oom
-- Cancels one call, while its batch goes on.
-- In:  batch, index, by, turn (optional: from an earlier `looking`).
-- Out: an outcome:
--   cancelled
--   ended      it had ended, or there is no such call
--   stopping   it runs, and its runner is told to stop it and report. Or its whole batch is being cancelled
--   looking    it is queued, and was not found yet. Ask again, with `turn` if that is given
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local calls = require('calls')
local cancelling = require('cancelling')
local events = require('events')
local listings = require('listings')
local settling = require('settling')
local withdrawing = require('withdrawing')

return steps.write(function(step, request)
  local batch, index = batches.find(step, request.batch), request.index
  if not batch or redis.call('HEXISTS', batch.hash, 'call:' .. index) == 0 then return {outcome = 'ended'} end
  local stored = hashes.get(batch.hash, {'tools', 'tool_of', 'turn'})
  if not stored.tools then return {outcome = 'ended'} end
  if batch.cancelled then
    cancelling.sweep(step, batch.id)
    return {outcome = 'stopping'}
  end
  local tool, state = listings.tool_at(cjson.decode(stored.tools), stored.tool_of, index), calls.state(batch.id, index)
  if redis.call('HSETNX', batch.hash, 'cancelled_by:' .. index, request.by) == 1 then
    events.record_action(step, 'call.cancelled', {batch_id = batch.id, index = index, tool = tool, by = request.by})
  end
  if not state then
    local found, turn = withdrawing.withdraw(step, batch, index, tool, request.turn or stored.turn)
    if not found then return {outcome = 'looking', turn = turn} end
  end
  cancelling.interrupt(step, batch, index)
  -- The runner reports it, perhaps together with other calls, so its claim must stand until then.
  if state and state.runner then return {outcome = 'stopping'} end
  local why = {status = 'cancelled', cause = 'cancelled', reason = 'an operator stopped it'}
  settling.end_calls(step, batch, {index}, why)
  return {outcome = 'cancelled'}
end)
