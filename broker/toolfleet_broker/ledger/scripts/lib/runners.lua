-- A runner is a process that claims and runs calls. It is a member of the fleet while its lease lasts.
local steps = require('steps')
local hashes = require('hashes')
local pools = require('pools')

local runners = {}

runners.LEASES = steps.PREFIX .. 'runners'
-- Runners whose calls await recovery, scored by the time from which any worker may recover them.
runners.RETIRED = steps.PREFIX .. 'retired'
-- Runners that no earlier one has heard of, scored by the turn at which they joined. See lib/inquiries.lua.
runners.NEWCOMERS = steps.PREFIX .. 'newcomers'
local RUNNER, CLAIMS = steps.PREFIX .. 'runner:', steps.PREFIX .. 'claims:'
local NOTICES, HUNG = steps.PREFIX .. 'notices:', steps.PREFIX .. 'hung:'
local CHANNEL = steps.PREFIX .. 'worker:'

function runners.key(id)
  return RUNNER .. id
end

-- Maps each call that the runner has to its claim.
function runners.claims_key(id)
  return CLAIMS .. id
end

-- A claim is stored twice: as each call's state, and among the runner's claims. This does the first, and adds the
-- second to `claimed`, for `store_claims`.
function runners.claim_calls(batch, indexes, claim, claimed)
  local states, prefix, before = {}, batch.id .. ':', #claimed
  for position = 1, #indexes do
    local index, field = indexes[position], 2 * position - 1
    claimed[before + field], claimed[before + field + 1] = prefix .. index, claim
    states[field], states[field + 1] = 'state:' .. index, claim
  end
  redis.call('HSET', batch.hash, unpack(states))
  return claimed
end

function runners.store_claims(id, claimed)
  if #claimed > 0 then redis.call('HSET', CLAIMS .. id, unpack(claimed)) end
end

function runners.notices_key(id)
  return NOTICES .. id
end

-- Maps each attempt that has ended, while its body goes on, to the bucket that it still counts in.
function runners.hung_key(id)
  return HUNG .. id
end

local function alert_workers(_, workers)
  for id, worker in pairs(workers) do redis.call('PUBLISH', CHANNEL .. worker, id) end
end

-- Leaves a `Notice` for the runner's next exchange, and tells its worker that one is due.
function runners.notify(step, id, notice)
  local workers = steps.buffer(step, alert_workers)
  workers[id] = workers[id] or redis.call('HGET', RUNNER .. id, 'worker') or nil
  if workers[id] then redis.call('RPUSH', NOTICES .. id, cjson.encode(notice)) end
end

-- Ends a membership. From here on the runner's exchanges are refused. Its calls are left to the caller for
-- `reserved` milliseconds, and then to any worker.
function runners.retire(step, id, reserved)
  require('deaths').note(step, id)
  if redis.call('ZREM', runners.LEASES, id) == 0 then return end
  redis.call('ZREM', runners.NEWCOMERS, id)
  pools.remove_runner(redis.call('HGET', RUNNER .. id, 'pool'))
  for _, bucket in pairs(hashes.all(HUNG .. id)) do require('limits').vacate(step, bucket) end
  redis.call('DEL', RUNNER .. id, NOTICES .. id, HUNG .. id)
  if redis.call('EXISTS', CLAIMS .. id) == 1 then redis.call('ZADD', runners.RETIRED, step.now + reserved, id) end
end

return runners
