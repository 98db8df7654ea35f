-- A failed call is made again by an operator's replay, or by its agent, which sends the batch's key again.
-- Either claims the kept failure in the step that stores the new batch, so only the first of them runs.
--
-- For this a key goes on naming a batch that is gone, for as long as that batch's failures are kept.
local hashes = require('hashes')
local batches = require('batches')
local events = require('events')
local failures = require('failures')
local retention = require('retention')

local reruns = {}

-- Nil if the replay may be stored, or else the answer of submit.lua. `replay` is a `Replay` of reruns.py.
function reruns.refuse_replay(replay)
  local index = replay.index
  local status, replayed, resolution, resent = unpack(redis.call('HMGET', failures.key(replay.batch),
    'status:' .. index, 'replayed:' .. index, 'resolution:' .. index, 'resent'))
  if replayed then return {outcome = 'exists', batch = replayed} end
  if not status or resent or (resolution and not replay.confirmed) then
    return {outcome = 'conflict', batch = replay.batch}
  end
end

-- From here on, sending the key of this failed batch again starts no call that may not repeat.
function reruns.close_key(step, id)
  local failed = hashes.get(failures.key(id), {'key', 'fingerprint', 'key_retention', 'resent'})
  if not failed.key or failed.resent then return end
  -- To spend the key of a batch that is still there would stop that batch's own calls.
  local holder = batches.load(redis.call('GET', batches.KEY .. failed.key) or id)
  if holder then return redis.call('HSET', holder.hash, 'began', '1') end
  retention.spend(step, failed.key, failed.key_retention, failed.fingerprint)
end

-- Call it as a replay is stored.
function reruns.note_replay(step, plan)
  local replay = plan.replay
  failures.mark(step, replay.batch, replay.index, 'replayed', plan.id)
  reruns.close_key(step, replay.batch)
  events.record_action(step, 'call.replayed', {
    batch_id = replay.batch, index = replay.index, tool = events.name_tool(replay.tool), replayed_as = plan.id,
    by = events.name_actor(replay.by, plan.labels.identity),
  })
end

-- The latest try of what `plan` sends again: the batch `id`, or for a batch of one call its last replay.
-- Nil if the key has been given to other calls.
local function latest_try(id, plan)
  local failed = hashes.get(failures.key(id), {'fingerprint', 'calls', 'replayed:0'})
  if failed.fingerprint ~= plan.fingerprint then return nil end
  local replay = failed.calls == '1' and failed['replayed:0']
  while replay do id, replay = replay, redis.call('HGET', failures.key(replay), 'replayed:0') end
  return id
end

-- The key of `plan` names the batch `id`, whose retention has ended. Returns the replay that stands for it.
function reruns.find_replay(step, id, plan)
  retention.forget_batch(step, id)
  local latest = latest_try(id, plan)
  return latest and batches.find(step, latest)
end

-- Call it as a batch is stored under a key that named the batch `id`.
function reruns.note_resent(step, id, plan)
  local latest = latest_try(id, plan)
  if latest then failures.mark_resent(step, latest, plan.id) end
end

return reruns
