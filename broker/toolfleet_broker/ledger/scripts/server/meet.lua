#!lua flags=allow-oom
-- The first script on every connection. It notices that the ledger is on another server than before, or on
-- one that has restarted, and opens an inquiry unless no write can have been lost.
-- In:  a `ServerFacts` of greeting.py.
-- Out: now, and lost_after if Redis has lost writes that this client may know of.
local steps = require('steps')
local hashes = require('hashes')
local doubt = require('doubt')
local inquiries = require('inquiries')
local server = require('server')

-- Two servers' clocks differ a little.
local SAFE_SHARE = 0.8
local FIELDS = {'run_id', 'node', 'durable', 'replicas', 'replica_wait', 'heard_at', 'short_since', 'short_at'}

-- The old primary gives up on a replica only after `replica_wait`, so it did nothing alone before this time.
local function safe_until(old)
  local heard_at = tonumber(old.heard_at)
  local was_short = old.short_at and heard_at - old.short_at < server.OUTAGE_GAP_MS
  return (was_short and tonumber(old.short_since) or heard_at) + math.floor(SAFE_SHARE * old.replica_wait)
end

-- Returns how many replicas to wait for from now on.
local function judge_change(step, old, new)
  local replicas = tonumber(old.replicas)
  -- A primary that restarts from a snapshot also says that it followed another, but it was not up yet.
  local promoted = new.followed_another and new.started_by <= tonumber(old.heard_at)
  if not new.followed_another and new.node and new.node ~= old.node then
    return new.replicas -- A Cluster has moved the slot, which loses nothing.
  elseif not new.followed_another and old.durable and new.has_log then
    -- It restarted from a log that had every write, unless a client can show that the log was an old one.
    redis.call('HSET', server.KEY, 'log_ended_at', old.heard_at, 'restarted_at', step.stamp)
    return replicas
  elseif not (promoted and replicas > 0) then
    inquiries.open(step, {provable = not old.durable, lost_after = old.heard_at})
    return new.replicas
  elseif step.now < safe_until(old) then
    inquiries.start_era(step)
  else
    inquiries.open(step, {
      provable = not old.durable, heard_at = tonumber(old.heard_at), safe_until = safe_until(old),
      lost_after = old.heard_at,
    })
  end
  return replicas - 1
end

-- The client saw the ledger write down a time that the log, from which Redis last restarted, did not reach.
local function check_log(step, heard_at)
  local ended_at, restarted_at = unpack(redis.call('HMGET', server.KEY, 'log_ended_at', 'restarted_at'))
  if ended_at and tonumber(ended_at) < heard_at and heard_at < tonumber(restarted_at) then
    redis.call('HDEL', server.KEY, 'log_ended_at', 'restarted_at')
    inquiries.open(step, {provable = false, lost_after = ended_at})
  end
end

local function set_flag(field, value)
  if value then redis.call('HSET', server.KEY, field, '1') else redis.call('HDEL', server.KEY, field) end
end

return steps.write(function(step, new)
  local old = hashes.get(server.KEY, FIELDS)
  -- A client that may not ask the server about itself knows no better than those that came before.
  if old.run_id and new.run_id == '' then return {now = step.stamp} end
  local replicas = tonumber(old.replicas or 0)
  if not old.run_id then
    inquiries.start_ledger(step)
  elseif new.run_id ~= old.run_id and old.run_id ~= '' then
    replicas = judge_change(step, old, new)
    redis.call('HDEL', server.KEY, 'short_since', 'short_at')
  end
  redis.call('HSET', server.KEY, 'run_id', new.run_id, 'node', new.node or '', 'heard_at', step.stamp,
    'replicas', new.can_wait and math.max(replicas, new.replicas) or 0, 'replica_wait', new.replica_wait)
  if new.fsync or not new.has_log then set_flag('durable', new.fsync == 'always') end
  set_flag('can_wait', new.can_wait)
  if not new.heard_at then return {now = step.stamp} end
  check_log(step, new.heard_at)
  return {now = step.stamp, lost_after = doubt.loss_since(new.heard_at)}
end)
