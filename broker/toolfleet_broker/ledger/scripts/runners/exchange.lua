#!lua
-- A runner's one round trip: it reports on its calls, fires due timers, and claims the next slice.
-- A full Redis refuses it, which tells the runner to hold back; see session.py.
-- In:  an `Exchange` of runners.py.
-- Out: an outcome:
--   done    with now, slice, answers, notices, next_timer, and
--             more       the runner could take more at once
--             held_back  calls that may not repeat have to wait for now
--             replicas   how many must confirm this before any call of it starts
--             era, runs and newcomers, for the runner to remember as a witness (see lib/inquiries.lua)
--             has_replicas  a failover could undo this
--   rewound a failover undid its exchanges after `last`. Nothing changed, and it repeats their reports
--   stale   a request that the runner gave up on has arrived after its successor. Nothing changed
--   fenced  the runner is retired. Its calls are no longer its own
-- With `testify_after`, Redis may have lost the runner's exchanges after that one.
local steps = require('steps')
local hashes = require('hashes')
local claims = require('claims')
local inquiries = require('inquiries')
local due = require('due')
local pools = require('pools')
local reports = require('reports')
local runners = require('runners')
local server = require('server')
local starts = require('starts')

local MOST_NOTICES, RELEASES_A_PAGE = 1000, 500

-- A reply was lost, so the calls that it claimed never started.
local function release_unheard(step, request)
  local releases = {}
  for name, encoded in pairs(hashes.all(runners.claims_key(request.runner))) do
    local exchange = cjson.decode(encoded).exchange
    if exchange > request.heard then
      local batch, index = require('calls').split(name)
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

-- Redis has lost writes that it confirmed, so the two disagree on which calls the runner has.
local function meet_loss(step, request, facts, last)
  if request.era ~= facts.era and request.kept_after and request.kept_after <= last then
    return {outcome = 'rewound', last = last}
  end
  -- Behind a proxy a server can change with no connection breaking, and then nobody has noticed yet.
  if request.era == facts.era then inquiries.open(step, {provable = false}) end
  runners.retire(step, request.runner, 0)
  return {outcome = 'fenced', testify_after = last}
end

local function fence_stranger(step, facts, must_testify)
  if must_testify and not facts.inquiry then inquiries.await_strangers(step) end
  return {outcome = 'fenced', testify_after = must_testify and 0}
end

return steps.write(function(step, request)
  local key, facts = runners.key(request.runner), server.load()
  local last, told = unpack(redis.call('HMGET', key, 'exchange', 'told'))
  local must_testify = request.era ~= (facts.era or nil) and (request.era or facts.inquiry)
  if not last then return fence_stranger(step, facts, must_testify) end
  last = tonumber(last)
  if last >= request.number then return {outcome = 'stale'} end
  if last < request.heard then return meet_loss(step, request, facts, last) end
  step.pool = request.pool

  if last > request.heard then
    release_unheard(step, request)
  elseif told ~= '0' then
    -- Notices stay until the runner is known to have heard them.
    redis.call('LTRIM', runners.notices_key(request.runner), told, '-1')
  end
  local newcomers, joined = inquiries.meet_newcomers(step, request.runner, request.newcomers)
  local record = starts.new(step, facts, joined)
  local answers = reports.apply(step, request.runner, request.reports, record)
  local next_timer = due.fire(step)
  local slice, more, left = claims.take_slice(step, request, record)
  if request.woken then pools.pass_on(request.pool, slice, left) end
  if slice and not left then pools.call_off(request.pool) end
  local notices = read_notices(request.runner)
  starts.add_notes(record, notices)
  redis.call('HSET', key, 'exchange', hashes.digits(request.number), 'told', hashes.digits(#notices))
  return {
    outcome = 'done', lost = step.lost,
    now = step.stamp, slice = slice, answers = answers, notices = notices,
    more = more or #notices == MOST_NOTICES, next_timer = next_timer,
    held_back = record.floor and left,
    has_replicas = facts.replicas and facts.replicas ~= '0',
    replicas = (record.any or request.confirm) and facts.replicas ~= '0' and server.replicas_to_confirm(step),
    era = facts.era, runs = record.runs, newcomers = newcomers, testify_after = must_testify and request.heard,
  }
end)
