-- What the ledger knows of the Redis server that it lives on, and of that server's replicas.
--
-- While there are replicas, a submit, a decision and the start of a call that may not repeat count only once
-- all of them have it, since a failover may promote any. The client waits for that; see store.py.
local steps = require('steps')
local hashes = require('hashes')

local server = {}

server.KEY = steps.PREFIX .. 'server'

local FIELDS = {'era', 'durable', 'replicas', 'short_at', 'doubt_turn', 'inquiry', 'paused_until', 'has_lost_batches'}
-- After the replicas fell short, starts that need them pause this long before the next try.
local PAUSE_MS = 1000
-- Shortfalls that are further apart than this belong to different outages.
server.OUTAGE_GAP_MS = 5000

-- `era` changes whenever writes may have been lost. lib/doubt.lua explains the other fields.
function server.load()
  return hashes.get(server.KEY, FIELDS)
end

function server.lacks_replica(step, facts)
  return facts.short_at and step.now - facts.short_at < PAUSE_MS
end

-- How many replicas must confirm this step, or nil for none. Put it in the reply, as `replicas`.
function server.replicas_to_confirm(step)
  local replicas = redis.call('HGET', server.KEY, 'replicas')
  if not replicas or replicas == '0' then return nil end
  -- WAIT covers only a connection's own writes, and a repeated request may make no other.
  redis.call('HSET', server.KEY, 'heard_at', step.stamp)
  return replicas
end

-- Only `answering` replicas answer. After `replica_wait`, the fleet goes on with those.
function server.note_replicas(step, answering)
  local facts = hashes.get(server.KEY, {'replicas', 'can_wait', 'replica_wait', 'short_since', 'short_at'})
  if not facts.can_wait or answering == tonumber(facts.replicas) then return end
  local same_outage = facts.short_at and step.now - facts.short_at < server.OUTAGE_GAP_MS
  local since = same_outage and tonumber(facts.short_since) or step.now
  if answering < tonumber(facts.replicas) and step.now - since < tonumber(facts.replica_wait) then
    return redis.call('HSET', server.KEY, 'short_since', since, 'short_at', step.stamp)
  end
  redis.call('HSET', server.KEY, 'replicas', answering)
  redis.call('HDEL', server.KEY, 'short_since', 'short_at')
end

-- Workers do this as they renew their leases. `heard_at` later shows how far a promoted replica had come.
function server.count_replicas(step)
  redis.call('HSET', server.KEY, 'heard_at', step.stamp)
  local info = redis.call('HEXISTS', server.KEY, 'can_wait') == 1 and redis.pcall('INFO', 'replication')
  if type(info) ~= 'string' then return end
  local _, answering = string.gsub(info, 'state=online,offset=%d+,lag=[01][,\r]', '')
  server.note_replicas(step, answering)
end

return server
