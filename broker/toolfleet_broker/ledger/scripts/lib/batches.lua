-- A batch's hash. docs/architecture.md lists its fields.
local steps = require('steps')
local hashes = require('hashes')

local batches = {}

local BATCH = steps.PREFIX .. 'batch:'
batches.STAGING = steps.PREFIX .. 'staging:'
-- Followed by a key's digest: the id of the batch that has that key.
batches.KEY = steps.PREFIX .. 'key:'
-- The calls that each owner has unfinished.
batches.OWNERS = steps.PREFIX .. 'owners'

-- The batches that take much memory, scored by their bytes.
batches.LARGE, batches.LARGE_BYTES = steps.PREFIX .. 'large-batches', 65536

local FIELDS = {
  'calls', 'settled', 'chunks', 'bytes', 'turn', 'cancelled', 'deadline', 'watchers', 'streams', 'retention',
  'followups', 'parent', 'owner', 'identity', 'key', 'expires', 'has_unique', 'has_witnessed', 'has_revoked',
}

function batches.key(id)
  return BATCH .. id
end

-- The batch's small fields by name, with its `id` and its Redis key as `hash`. Nil if there is no such batch.
function batches.load(id)
  local batch = hashes.get(BATCH .. id, FIELDS)
  if not batch.calls then return nil end
  batch.id, batch.hash, batch.calls = id, BATCH .. id, tonumber(batch.calls)
  batch.settled, batch.chunks = tonumber(batch.settled or 0), tonumber(batch.chunks or 0)
  batch.bytes, batch.retention = tonumber(batch.bytes or 0), tonumber(batch.retention)
  batch.turn, batch.deadline = tonumber(batch.turn or 0), batch.deadline and tonumber(batch.deadline)
  batch.expires = batch.expires and tonumber(batch.expires)
  return batch
end

-- The same, but nil also for a batch whose retention has ended, and that no step has removed yet.
function batches.find(step, id)
  local batch = batches.load(id)
  return batch and not (batch.expires and batch.expires <= step.now) and batch or nil
end

function batches.is_finished(batch)
  return batch.settled >= batch.calls
end

function batches.is_past_deadline(step, batch)
  return batch.deadline and batch.deadline <= step.now
end

-- The names of one per-call field, such as 'state:', for each of `indexes`.
function batches.fields(field, indexes)
  local names = {}
  for position = 1, #indexes do names[position] = field .. indexes[position] end
  return names
end

-- That field's values. An absent one is false.
function batches.values(batch, field, indexes)
  return redis.call('HMGET', batch.hash, unpack(batches.fields(field, indexes)))
end

function batches.chunk_field(number)
  return 'results:' .. hashes.digits(number)
end

return batches
