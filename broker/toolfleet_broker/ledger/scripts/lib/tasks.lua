-- Celery tasks that were sent to the fleet, by their ids.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')

local tasks = {}

-- The messages that were taken from their queue, by number, and when each is to be brought again.
tasks.MESSAGES, tasks.DUE = steps.PREFIX .. 'messages', steps.PREFIX .. 'messages-due'
-- The number of each task's message, while it waits for its time.
tasks.DELAYED = steps.PREFIX .. 'messages-delayed'
-- The Celery apps that workers know, by name, each with its `Source`.
tasks.APPS = steps.PREFIX .. 'celery-apps'
-- What starts the keys of each app's chords, if Redis can evict them.
tasks.CHORD_PREFIXES = steps.PREFIX .. 'celery-prefixes'
-- Task ids, by the time of their revocation.
tasks.REVOKED = steps.PREFIX .. 'revoked'
-- The batch of each task that gave its own key. Any other task's batch has a key made from the task's id.
local KEYED = steps.PREFIX .. 'keyed-tasks'

function tasks.remember(batch, id)
  redis.call('HSET', KEYED, id, batch.id)
  hashes.add_to_list(batch.hash, 'tasks', id)
end

function tasks.forget(stored)
  for _, id in ipairs(hashes.list(stored)) do redis.call('HDEL', KEYED, id) end
end

function tasks.find_batch(id, default_key)
  local batch_id = redis.call('HGET', KEYED, id) or redis.call('GET', batches.KEY .. default_key)
  return batch_id and batches.load(batch_id)
end

-- A task of one call is revoked as Celery has it: once it runs, only `terminate` stops it.
function tasks.cancel(step, batch, terminate)
  local cancelling = require('cancelling')
  if batch.calls == 1 then return cancelling.cancel_call(step, batch.id, '0', terminate) end
  cancelling.cancel(step, batch.id, 'revoked')
end

-- The task may have been revoked while its batch was on the way.
function tasks.cancel_if_revoked(step, batch_id, id)
  local batch = redis.call('ZSCORE', tasks.REVOKED, id) and batches.load(batch_id)
  if batch then tasks.cancel(step, batch, false) end
end

-- `task` is a `RevokedTask` of messages.py. It is remembered, in case its message is yet to come.
function tasks.revoke(step, task, terminate)
  if redis.call('ZADD', tasks.REVOKED, step.stamp, task.id) == 1 then
    require('inquiries').tell_a_witness(step, {cancelled = {task = task}})
  end
  local delayed = redis.call('HGET', tasks.DELAYED, task.id)
  if delayed then redis.call('ZADD', tasks.DUE, 'XX', step.stamp, delayed) end
  local batch = tasks.find_batch(task.id, task.key)
  if batch then
    tasks.cancel(step, batch, terminate)
  elseif task.batch then
    require('cancelling').cancel_call(step, task.batch, task.index, terminate)
  end
end

return tasks
