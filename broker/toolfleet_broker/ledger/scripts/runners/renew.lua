#!lua flags=allow-oom
-- Renews the leases of a worker's runners, fires due timers, and says what else wants doing, so that an
-- idle worker needs no other command.
-- In:  runners, lease, trouble (why the worker can't work, or ''), renewed_at (the last time, if any),
--      has_sentinels.
-- Out: now, next_timer, and
--   retired     those of the runners that are members no more
--   noticed     those that have notices
--   has_work    whether any lane has calls
--   suspects    how many suspects wait, of the tools that these runners serve
--   has_deaths  whether a lease has run out, or a retired runner's calls await recovery
--   needs_sentinels  whether the fleet needs their word to go on without a replica
--   era, and lost_after if it began with a loss of writes (see lib/inquiries.lua)
local steps = require('steps')
local hashes = require('hashes')
local due = require('due')
local lanes = require('lanes')
local runners = require('runners')
local server = require('server')

local function any_before(step, key)
  return redis.call('ZCOUNT', key, '-inf', step.stamp) > 0
end

local function count_suspects(own_pools)
  local count = 0
  for tool, depth in pairs(hashes.all(lanes.SUSPECTS)) do
    for pool in pairs(own_pools) do
      if require('pools').serves_any(pool, {tool}) and not require('pauses').stops(lanes.name('suspect', tool)) then
        count = count + depth
        break
      end
    end
  end
  return count
end

return steps.write(function(step, request)
  -- It later shows how far a promoted replica, or a restored log, had come.
  redis.call('HSET', server.KEY, 'heard_at', step.stamp)
  local needs_sentinels = server.note_replicas(step, server.count_replicas(), request.has_sentinels)
  if request.renewed_at then require('inquiries').hear_worker(step, request.renewed_at, request.lease) end
  local reply = {now = step.stamp, next_timer = due.fire(step), retired = {}, noticed = {}}
  reply.needs_sentinels = needs_sentinels
  reply.era, reply.lost_after = unpack(redis.call('HMGET', server.KEY, 'era', 'lost_after'))
  local own_pools = {}
  for _, id in ipairs(request.runners) do
    local runner = hashes.get(runners.key(id), {'pool', 'told'})
    if runner.pool then
      own_pools[runner.pool] = true
      redis.call('HSET', runners.key(id), 'trouble', request.trouble)
      redis.call('ZADD', runners.LEASES, step.now + request.lease, id)
      if redis.call('LLEN', runners.notices_key(id)) > tonumber(runner.told) then table.insert(reply.noticed, id) end
    else
      table.insert(reply.retired, id)
    end
  end
  require('counts').sample_waiting(step)
  reply.has_work, reply.suspects = #lanes.ready(0, 1) > 0, count_suspects(own_pools)
  reply.has_deaths = any_before(step, runners.LEASES) or any_before(step, runners.RETIRED)
  return reply
end)
