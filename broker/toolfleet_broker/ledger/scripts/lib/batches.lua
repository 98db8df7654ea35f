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

function batches.key(id)
  return BATCH .. id
end

-- The batch's small fields by name, with its `id` and its Redis key as `hash`. Nil if there is no such batch.
-- Every claim and every report comes here, and Lua builds a table fastest when it is written out whole.
function batches.load(id)
  local hash = BATCH .. id
  local calls, settled, chunks, bytes, turn, retention, deadline, expires, cancelled, watchers, streams, followups,
    parent, owner, identity, key, has_unique, has_witnessed, has_revoked, has_paused,
    first_accepted_at, root_turn = unpack(redis.call('HMGET', hash,
    'calls', 'settled', 'chunks', 'bytes', 'turn', 'retention', 'deadline', 'expires', 'cancelled', 'watchers',
    'streams', 'followups', 'parent', 'owner', 'identity', 'key', 'has_unique', 'has_witnessed', 'has_revoked',
    'has_paused', 'first_accepted_at', 'root_turn'))
  return calls and {
    id = id, hash = hash, calls = tonumber(calls), settled = settled and tonumber(settled) or 0,
    chunks = chunks and tonumber(chunks) or 0, bytes = bytes and tonumber(bytes) or 0,
    turn = turn and tonumber(turn) or 0, retention = tonumber(retention),
    deadline = deadline and tonumber(deadline), expires = expires and tonumber(expires),
    cancelled = cancelled, watchers = watchers, streams = streams, followups = followups, parent = parent,
    owner = owner, identity = identity, key = key, has_unique = has_unique, has_witnessed = has_witnessed,
    has_revoked = has_revoked, has_paused = has_paused, first_accepted_at = first_accepted_at,
    root_turn = tonumber(root_turn or turn or 0),
  } or nil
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
