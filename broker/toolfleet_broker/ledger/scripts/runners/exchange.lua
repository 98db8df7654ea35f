#!lua flags=allow-oom
-- A runner's one round trip: it reports on its calls, fires due timers, and claims the next slice.
-- In:  an `Exchange` of runners.py.
-- Out: an outcome:
--   done    with now, claims, answers, notices, more (it could take more at once) and next_timer
--   stale   a request that the runner gave up on has arrived after its successor. Nothing changed
--   fenced  the runner is retired. Its calls are no longer its own
local steps = require('steps')
local hashes = require('hashes')
local calls = require('calls')
local claims = require('claims')
local due = require('due')
local pools = require('pools')
local reports = require('reports')
local runners = require('runners')

local MOST_NOTICES, RELEASES_A_PAGE = 1000, 500

-- A reply was lost, so the calls that it claimed never started.
local function release_unheard(step, request)
  local releases = {}
  for name, encoded in pairs(hashes.all(runners.claims_key(request.runner))) do
    local exchange = cjson.decode(encoded).exchange
    if exchange > request.heard then
      local batch, index = calls.split(name)
      releases[#releases + 1] = {kind = 'release', batch = batch, indexes = {index}, exchange = exchange}
    end
  end
  for first = 1, #releases, RELEASES_A_PAGE do
    reports.apply(step, request.runner, {unpack(releases, first, math.min(first + RELEASES_A_PAGE - 1, #releases))})
  end
end

local function read_notices(runner)
  local notices = redis.call('LRANGE', runners.notices_key(runner), '0', hashes.digits(MOST_NOTICES - 1))
  for position, encoded in ipairs(notices) do notices[position] = cjson.decode(encoded) end
  return notices
end

return steps.write(function(step, request)
  local key = runners.key(request.runner)
  local last, told = unpack(redis.call('HMGET', key, 'exchange', 'told'))
  if not last then return {outcome = 'fenced'} end
  last = tonumber(last)
  if last >= request.number then return {outcome = 'stale'} end
  if last < request.heard then
    -- Redis has lost writes that it confirmed, so the two disagree on which calls the runner has.
    runners.retire(step, request.runner, 0)
    return {outcome = 'fenced'}
  end
  step.pool = request.pool

  if last > request.heard then
    release_unheard(step, request)
  elseif told ~= '0' then
    -- Notices stay until the runner is known to have heard them.
    redis.call('LTRIM', runners.notices_key(request.runner), told, '-1')
  end
  local answers = reports.apply(step, request.runner, request.reports)
  local next_timer = due.fire(step)
  local slice = claims.take_slice(step, request)
  if request.woken then pools.pass_on(request.pool, #slice.claims > 0, slice.left) end
  local notices = read_notices(request.runner)
  redis.call('HSET', key, 'exchange', hashes.digits(request.number), 'told', hashes.digits(#notices))
  return {
    outcome = 'done', now = step.stamp, claims = slice.claims, answers = answers, notices = notices,
    more = slice.more or #notices == MOST_NOTICES, next_timer = next_timer,
  }
end)
