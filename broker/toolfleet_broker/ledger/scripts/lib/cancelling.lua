-- Cancels a batch. The mark `cancelled` takes effect at once: nothing more is claimed, approved or reported.
-- The calls then settle a page at a time, so that a large batch never holds Redis.
local hashes = require('hashes')
local batches = require('batches')
local calls = require('calls')
local lanes = require('lanes')
local runners = require('runners')
local settling = require('settling')
local timers = require('timers')

local cancelling = {}

-- A cancelled call is announced, and is copied with its arguments to the failures.
local CALL_COST, BYTES_AN_EFFORT = 2, 8192
-- These causes come about again by themselves, if Redis forgets them.
local RECURS = {deadline = true, orphaned = true}

local function interrupt(step, batch, index, cause)
  local state = calls.state(batch.id, index) or {}
  if state.runner then
    runners.notify(step, state.runner, {kind = 'stop', batch = batch.id, index = index})
  elseif state.state == 'retrying' then
    timers.clear('retry', calls.name(batch.id, index))
  elseif state.approval then
    require('approvals').cancel(step, state.approval, cause)
  end
end

-- Settles the next page of a cancelled batch. Returns whether calls remain.
function cancelling.sweep(step, id)
  local batch = batches.load(id)
  if not batch then return false end
  local swept, unsettled = tonumber(redis.call('HGET', batch.hash, 'swept') or 0), {}
  while swept < batch.calls and step.effort > 0 do
    local index = hashes.digits(swept)
    local size = redis.call('HSTRLEN', batch.hash, 'call:' .. index)
    if size > 0 then
      redis.call('HDEL', batch.hash, 'next:' .. index)
      interrupt(step, batch, index, batch.cancelled)
      unsettled[#unsettled + 1] = index
    end
    swept, step.effort = swept + 1, step.effort - CALL_COST - size / BYTES_AN_EFFORT
  end
  redis.call('HSET', batch.hash, 'swept', swept)
  if #unsettled > 0 then
    settling.end_calls(step, batch, unsettled, {status = 'cancelled', cause = batch.cancelled})
  end
  local more = not batches.is_finished(batch) and swept < batch.calls
  if more then timers.set('sweep', id, step.now) else timers.clear('sweep', id) end
  return more
end

-- Entries that no runner has touched leave their lanes now. The others are dropped when they are reached.
local function withdraw(step, batch)
  lanes.write(step)
  local turn, names = unpack(redis.call('HMGET', batch.hash, 'turn', 'lanes'))
  for _, lane in ipairs(hashes.list(names)) do
    for _, queued in ipairs(lanes.entries(lane, turn, turn, -1)) do
      local entry = cjson.decode(queued.encoded)
      if entry.batch == batch.id then
        lanes.remove(step, lane, {queued.encoded})
        lanes.count(step, lane, -entry.left)
      end
    end
    require('withdrawing').withdraw_batch(step, batch, lane)
  end
end

-- `cause` is a `Cause` of results.py. Returns whether calls remain to be settled.
function cancelling.cancel(step, id, cause)
  local batch = batches.load(id)
  if not batch or batches.is_finished(batch) then return false end
  if redis.call('HSETNX', batch.hash, 'cancelled', cause) == 1 then
    withdraw(step, batch)
    if not RECURS[cause] then require('inquiries').tell_a_witness(step, {cancelled = {batch = id, cause = cause}}) end
  end
  return cancelling.sweep(step, id)
end

-- Cancels one call, as Celery's `revoke` does. One that a runner has is marked, and gets no further attempt.
-- With `terminate`, that runner is told to stop it. `cause` is 'revoked' unless it is given.
function cancelling.cancel_call(step, id, index, terminate, cause)
  cause = cause or 'revoked'
  local batch = batches.load(id)
  if not batch or batch.cancelled or redis.call('HEXISTS', batch.hash, 'call:' .. index) == 0 then return end
  redis.call('HSET', batch.hash, 'has_revoked', '1', 'revoked:' .. index, cause)
  require('inquiries').tell_a_witness(step, {cancelled = {batch = id, index = index, cause = cause}})
  local state = calls.state(id, index) or {}
  if terminate or state.state ~= 'running' then interrupt(step, batch, index, cause) end
  if not state.runner then settling.end_calls(step, batch, {index}, {status = 'cancelled', cause = cause}) end
end

-- Those of the calls that were not cancelled singly.
function cancelling.unrevoked(batch, indexes)
  local kept = {}
  for position, revoked in ipairs(batches.values(batch, 'revoked:', indexes)) do
    if not revoked then kept[#kept + 1] = indexes[position] end
  end
  return kept
end

function cancelling.cancel_at_deadline(step, id)
  return cancelling.cancel(step, id, 'deadline')
end

function cancelling.cancel_orphan(step, id)
  return cancelling.cancel(step, id, 'orphaned')
end

return cancelling
