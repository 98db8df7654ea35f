-- Remembers runners that died, so that the status can list their workers and a lost call can name its own.
local steps = require('steps')
local hashes = require('hashes')
local runners = require('runners')
local timers = require('timers')

local deaths = {}

local DEATH = steps.PREFIX .. 'death:'
-- The runners whose leases ran out, which means that their workers died, by when.
local EXPIRED = steps.PREFIX .. 'deaths'
local WORKER_KEPT_MS, RUNNER_KEPT_MS = 86400000, 3600000
local MOST_LISTED = 200

-- Call it as a runner is retired, while it still has its lease.
function deaths.note(step, id)
  local lease_end = tonumber(redis.call('ZSCORE', runners.LEASES, id) or '')
  if not lease_end then return end
  local expired = lease_end <= step.now
  if not expired and redis.call('EXISTS', runners.claims_key(id)) == 0 then return end
  local runner = hashes.get(runners.key(id), {'worker', 'info'})
  redis.call('HSET', DEATH .. id, 'worker', runner.worker, 'info', runner.info)
  if expired then redis.call('ZADD', EXPIRED, hashes.digits(lease_end), id) end
  timers.set_expiry(step, 'death', id, step.now + (expired and WORKER_KEPT_MS or RUNNER_KEPT_MS))
end

function deaths.forget(_, id)
  redis.call('DEL', DEATH .. id)
  redis.call('ZREM', EXPIRED, id)
end

function deaths.count_lost(id)
  if redis.call('EXISTS', DEATH .. id) == 1 then hashes.count(DEATH .. id, 'lost', 1) end
end

-- Of a runner, live or dead. Nil if it is forgotten.
function deaths.worker_name(id)
  local info = redis.call('HGET', runners.key(id), 'info') or redis.call('HGET', DEATH .. id, 'info')
  return info and cjson.decode(info).name or nil
end

-- Each a `DeadRunner` of monitor.py. While no worker is up, nothing retires those whose leases ran out.
function deaths.list(step)
  local found = {}
  local function add(times, key_of)
    local flat = redis.call('ZREVRANGEBYSCORE', times, '(' .. step.stamp, '-inf', 'WITHSCORES', 'LIMIT', 0, MOST_LISTED)
    for position = 1, #flat, 2 do
      local runner = hashes.get(key_of(flat[position]), {'worker', 'info', 'lost'})
      runner.info, runner.at = cjson.decode(runner.info), hashes.digits(tonumber(flat[position + 1]))
      found[#found + 1] = runner
    end
  end
  add(runners.LEASES, runners.key)
  add(EXPIRED, function(id) return DEATH .. id end)
  return found
end

return deaths
