-- One call's state between its attempts. A queued call has none stored.
-- The others are {state = 'claimed' | 'running', ...} (see lib/claims.lua), {state = 'retrying', lane, till},
-- {state = 'awaiting_approval', approval} and {state = 'awaiting_first', first, values, lane} (see lib/unique.lua).
local batches = require('batches')
local lanes = require('lanes')
local timers = require('timers')
local turns = require('turns')

local calls = {}

-- A call's name in the fleet.
function calls.name(batch_id, index)
  return batch_id .. ':' .. index
end

-- Returns the batch's id and the index.
function calls.split(name)
  return string.match(name, '^(.*):(%d+)$')
end

function calls.state(batch_id, index)
  local state = redis.call('HGET', batches.key(batch_id), 'state:' .. index)
  return state and cjson.decode(state) or nil
end

function calls.set_state(batch_id, index, state)
  redis.call('HSET', batches.key(batch_id), 'state:' .. index, cjson.encode(state))
end

function calls.requeue(step, batch_id, index, lane)
  redis.call('HDEL', batches.key(batch_id), 'state:' .. index)
  lanes.add(step, lane, turns.next(step), {batch = batch_id, indexes = {index}, left = 1, resumed = true})
end

function calls.back_off(step, batch_id, index, lane, delay)
  calls.set_state(batch_id, index, {state = 'retrying', lane = lane, till = step.now + delay})
  timers.set('retry', calls.name(batch_id, index), step.now + delay)
  require('waiting').begin_back_off(select(2, lanes.split(lane)), calls.name(batch_id, index))
end

function calls.end_back_off(step, name)
  local batch_id, index = calls.split(name)
  local state = calls.state(batch_id, index)
  if not (state and state.state == 'retrying') then return end
  require('waiting').end_back_off(select(2, lanes.split(state.lane)), name)
  calls.requeue(step, batch_id, index, state.lane)
end

return calls
