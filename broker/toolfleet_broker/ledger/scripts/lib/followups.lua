-- A follow-up is what comes after a batch or an approval: a chord's body, a Celery task's result, a webhook.
-- It is a batch of one internal call, so it is claimed, retried and recovered like any other.
local hashes = require('hashes')
local batches = require('batches')
local lanes = require('lanes')
local retention = require('retention')
local timers = require('timers')
local turns = require('turns')

local followups = {}

-- `call` is an opaque `StoredCall`.
function followups.queue(step, id, call)
  redis.call('HSET', batches.key(id), 'calls', '1', 'options', '{}', 'retention', '0', 'created', step.stamp,
    'call:0', call)
  lanes.add(step, lanes.FOLLOWUPS, turns.next(step), {batch = id, indexes = {'0'}, left = 1})
end

-- The batch is kept until its follow-ups have finished, since they read its results.
function followups.start(step, batch, name)
  local id = batch.id .. '-' .. name
  followups.queue(step, id, redis.call('HGET', batch.hash, 'followup:' .. name))
  redis.call('HSET', batches.key(id), 'parent', batch.id)
  hashes.count(batch.hash, 'open_followups', 1)
  if batch.expires then
    redis.call('HDEL', batch.hash, 'expires')
    timers.clear_expiry('batch', batch.id)
  end
end

function followups.finish(step, parent_id)
  local parent = batches.load(parent_id)
  if parent and hashes.count(parent.hash, 'open_followups', -1) <= 0 then
    timers.clear('keepalive', parent_id)
    retention.start(step, parent)
  end
end

-- Celery lets a chord's keys expire. Those of a chord that waits for this batch must not.
function followups.keep_chord_alive(step, id)
  local stored = redis.call('HGET', batches.key(id), 'keepalive')
  if not stored then return end
  local chord = cjson.decode(stored)
  if chord.db ~= chord.own_db then redis.call('SELECT', chord.db) end
  for _, key in ipairs(chord.keys) do redis.call('PERSIST', key) end
  if chord.db ~= chord.own_db then redis.call('SELECT', chord.own_db) end
  timers.set('keepalive', id, step.now + chord.every)
end

return followups
