-- What the ledger knows of the Redis server that it lives on, and of that server's replicas.
--
-- While there are replicas, a submit, a decision and the start of a call that may not repeat count only once
-- all of them have it, since a failover may promote any. The client waits for that; see store.py.
--
-- After `replica_wait` the fleet goes on without a missing replica. But that one may have been promoted beyond a
-- partition. So under Sentinel the fleet goes on only while the sentinels vouch for this server.
local steps = require('steps')
local hashes = require('hashes')

local server = {}

server.KEY = steps.PREFIX .. 'server'
local VOUCHED = steps.PREFIX .. 'vouched'

local FIELDS = {
  'era', 'durable', 'replicas', 'all_replicas', 'short_at', 'doubt_turn', 'inquiry', 'paused_until',
  'has_lost_batches', 'has_recalled',
}
-- After the replicas fell short, starts that need them pause this long before the next try.
local PAUSE_MS = 1000
-- Workers ask the sentinels again at each renewal of their leases.
local VOUCHED_MS = 5000
-- Shortfalls that are further apart than this belong to different outages.
server.OUTAGE_GAP_MS = 5000

function server.is_vouched_for()
  return redis.call('EXISTS', VOUCHED) == 1
end

function server.hear_sentinels(run_id)
  if run_id == redis.call('HGET', server.KEY, 'run_id') then redis.call('SET', VOUCHED, '1', 'PX', VOUCHED_MS) end
end

-- `all_replicas` is stored while the fleet goes on with fewer on the sentinels' word.
local function is_cut_off(replicas, all_replicas)
  return all_replicas and tonumber(all_replicas) > tonumber(replicas) and not server.is_vouched_for()
end

-- `era` changes whenever writes may have been lost. lib/inquiries.lua and lib/doubt.lua explain the other fields.
function server.load()
  local facts = hashes.get(server.KEY, FIELDS)
  if is_cut_off(facts.replicas, facts.all_replicas) then facts.replicas, facts.is_cut_off = facts.all_replicas, true end
  return facts
end

function server.lacks_replica(step, facts)
  return facts.is_cut_off or (facts.short_at and step.now - facts.short_at < PAUSE_MS)
end

-- How many replicas must confirm this step, or nil for none. Put it in the reply, as `replicas`.
function server.replicas_to_confirm(step)
  local replicas, all_replicas, durable = unpack(redis.call('HMGET', server.KEY, 'replicas', 'all_replicas', 'durable'))
  if is_cut_off(replicas, all_replicas) then replicas = all_replicas end
  if replicas == '0' then replicas = nil end
  -- WAIT covers only a connection's own writes, and a repeated request may make no other. On a durable server
  -- the time later shows whether its log is whole.
  if replicas or durable then redis.call('HSET', server.KEY, 'heard_at', step.stamp) end
  return replicas or nil
end

-- How many replicas answer, or nil if the server won't say.
function server.count_replicas()
  if redis.call('HEXISTS', server.KEY, 'can_wait') == 0 then return nil end
  local replication = require('info').section('replication')
  if replication == '' then return nil end
  return (select(2, string.gsub(replication, 'state=online,offset=%d+,lag=[01][,\r]', '')))
end

-- Only `answering` replicas answer. Returns whether going on with those needs the sentinels' word.
function server.note_replicas(step, answering, has_sentinels)
  local facts = hashes.get(server.KEY,
    {'replicas', 'all_replicas', 'can_wait', 'replica_wait', 'short_since', 'short_at'})
  if not (facts.can_wait and answering) then return false end
  local replicas = tonumber(facts.replicas)
  if answering == replicas and not facts.all_replicas then return false end
  local all_replicas = math.max(replicas, tonumber(facts.all_replicas or 0))
  if answering < replicas then
    local same_outage = facts.short_at and step.now - facts.short_at < server.OUTAGE_GAP_MS
    local since = same_outage and tonumber(facts.short_since) or step.now
    local is_overdue = step.now - since >= tonumber(facts.replica_wait)
    if not is_overdue or (has_sentinels and not server.is_vouched_for()) then
      redis.call('HSET', server.KEY, 'short_since', since, 'short_at', step.stamp)
      return has_sentinels and (is_overdue or all_replicas > replicas)
    end
  end
  if answering ~= replicas then
    redis.call('HSET', server.KEY, 'replicas', answering)
    redis.call('HDEL', server.KEY, 'short_since', 'short_at')
  end
  if has_sentinels and answering < all_replicas then
    redis.call('HSET', server.KEY, 'all_replicas', all_replicas)
    return true
  end
  redis.call('HDEL', server.KEY, 'all_replicas')
  return false
end

return server
