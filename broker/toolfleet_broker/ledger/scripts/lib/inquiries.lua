-- Finds out what ran in a time that Redis may have lost. lib/doubt.lua judges each call by what is found.
--
-- Such a loss opens an inquiry, during which no call that may not repeat starts. Runners are its witnesses: each
-- says what it began, and which runners it saw join, since the last exchange that Redis still knows of.
--   * If every runner that Redis lists or that a witness names testifies in full, the calls that none began
--     go on.
--   * Otherwise `doubt_turn` is raised, and those of every batch up to that turn end as `lost`.
-- Either way, a call that a witness began is lost, and approvals up to `doubt_order` are marked.
--
-- One runner is told of each cancellation, request for approval and change of a bookmark, and testifies to it. No
-- call goes on unless that runner has testified.
--
-- A runner that nobody saw join could run a call unseen. So a newcomer takes no such call of a batch older
-- than itself, until an earlier runner has heard of it.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local runners = require('runners')
local server = require('server')
local timers = require('timers')
local turns = require('turns')

local inquiries = {}

-- The runners that have yet to testify, and those that have.
local AWAITED, TESTIFIED = steps.PREFIX .. 'witnesses-awaited', steps.PREFIX .. 'witnesses-heard'
local APPROVAL_COUNTER = steps.PREFIX .. 'approval-turn'
local INQUIRY_MS = 10000
-- A worker renews its lease at least this often.
local RENEWAL_MS = 3000

-- The open one, or nil.
function inquiries.current()
  local inquiry = redis.call('HGET', server.KEY, 'inquiry')
  return inquiry and cjson.decode(inquiry) or nil
end

local function notify_runners(step, kind)
  local ids = redis.call('ZRANGE', runners.LEASES, 0, -1)
  for _, id in ipairs(ids) do runners.notify(step, id, {kind = kind}) end
  return ids
end

-- `finding` is 'nothing_lost', 'all_known' or 'unknown'.
local function close(step, inquiry, finding)
  if finding ~= 'nothing_lost' then
    redis.call('HSET', server.KEY, 'doubt_order', inquiry.order, 'loss_turn', inquiry.turn)
  end
  if finding == 'unknown' then
    redis.call('HSET', server.KEY, 'doubt_turn', inquiry.turn, 'accounts_from', inquiry.at)
  end
  redis.call('HDEL', server.KEY, 'inquiry')
  redis.call('DEL', AWAITED, TESTIFIED)
  timers.clear('inquiry', 'open')
  notify_runners(step, 'work')
end

function inquiries.give_up(step)
  local inquiry = inquiries.current()
  if inquiry then close(step, inquiry, 'unknown') end
end

-- Each runner is called, since an idle one would not find that its last report is gone. Returns their ids.
function inquiries.start_era(step, lost_after)
  redis.call('HSET', server.KEY, 'era', step.stamp .. '-' .. hashes.digits(turns.next(step)))
  redis.call('HDEL', server.KEY, 'lost_after')
  if lost_after then redis.call('HSET', server.KEY, 'lost_after', lost_after) end
  return notify_runners(step, 'testify')
end

-- An empty ledger is new, or has lost everything.
function inquiries.start_ledger(step)
  inquiries.start_era(step, '0')
  redis.call('HSET', server.KEY, 'accounts_from', step.stamp)
end

-- `inquiry` has `provable` if witnesses can account for every run, and `lost_after` if it is known that no earlier
-- write is missing. After a failover it has `heard_at` and `safe_until`: the old primary did nothing without this
-- replica between those times.
function inquiries.open(step, inquiry)
  inquiries.give_up(step)
  local witnesses = inquiries.start_era(step, inquiry.lost_after or '0')
  inquiry.at, inquiry.turn = step.stamp, turns.next(step)
  inquiry.order = redis.call('GET', APPROVAL_COUNTER) or '0'
  require('backlog').begin(inquiry.turn)
  if #witnesses == 0 then return close(step, inquiry, 'unknown') end
  for _, id in ipairs(witnesses) do redis.call('SADD', AWAITED, id) end
  redis.call('HSET', server.KEY, 'inquiry', cjson.encode(inquiry))
  timers.set('inquiry', 'open', step.now + INQUIRY_MS)
end

local function spoil(inquiry)
  inquiry.provable = false
  redis.call('HSET', server.KEY, 'inquiry', cjson.encode(inquiry))
end

-- A worker says when it last renewed its lease.
function inquiries.hear_worker(step, renewed_at, lease)
  local inquiry = inquiries.current()
  if not inquiry then return end
  if inquiry.safe_until and renewed_at >= inquiry.heard_at - RENEWAL_MS and renewed_at < inquiry.safe_until then
    close(step, inquiry, 'nothing_lost')
  elseif step.now - renewed_at >= lease then
    spoil(inquiry) -- It may have been given up for dead, and then not told of those who joined.
  end
end

-- Has a runner remember something besides its runs. runners/testify.lua lists the kinds of note.
-- `present` is the runner whose exchange this step is, if any, which need not be called.
function inquiries.tell_a_witness(step, note, present)
  if server.load().durable then return end -- If such a server loses writes, no call goes on.
  local notice = {kind = 'work', note = note}
  if present then return redis.call('RPUSH', runners.notices_key(present), cjson.encode(notice)) end
  local freshest = redis.call('ZRANGE', runners.LEASES, '-1', '-1')[1]
  if freshest then runners.notify(step, freshest, notice) end
end

-- Whether testimony may still come. Only a step that writes can close an inquiry that is overdue.
function inquiries.awaits_witnesses(step)
  local inquiry, paused_until = inquiries.current(), redis.call('HGET', server.KEY, 'paused_until')
  return step.now < math.max(inquiry and inquiry.at + INQUIRY_MS or 0, tonumber(paused_until or 0))
end

-- `run` is what doubt.describe_run gave.
function inquiries.note_run(step, run)
  local batch, retention = batches.load(run.batch), require('retention')
  if run.unique then retention.spend(step, run.unique, run.unique_for) end
  if not batch then
    redis.call('HSET', server.KEY, 'has_lost_batches', '1')
    return retention.spend(step, run.key or run.batch)
  end
  for _, index in ipairs(run.indexes) do
    if redis.call('HEXISTS', batch.hash, 'call:' .. index) == 1 then
      redis.call('HSET', batch.hash, 'witnessed:' .. index, '1', 'has_witnessed', '1', 'began', '1')
    end
  end
end

-- A runner has told all that it knows. `complete` is false if it can't answer for the whole time.
function inquiries.note_witness(step, runner, complete, others)
  local inquiry = inquiries.current()
  if not inquiry then return end
  if not complete then spoil(inquiry) end
  redis.call('SADD', TESTIFIED, runner)
  redis.call('SREM', AWAITED, runner)
  for _, other in ipairs(others) do
    if redis.call('SISMEMBER', TESTIFIED, other) == 0 then redis.call('SADD', AWAITED, other) end
  end
  if redis.call('EXISTS', AWAITED) == 0 then close(step, inquiry, inquiry.provable and 'all_known' or 'unknown') end
end

function inquiries.add_newcomer(step, runner)
  if server.load().durable then return end
  notify_runners(step, 'newcomer')
  redis.call('ZADD', runners.NEWCOMERS, turns.next(step), runner)
end

-- The runner has heard of `known`. Returns the newcomers that it has yet to hear of or, if it is still one
-- itself, nil and the turn at which it joined.
function inquiries.meet_newcomers(step, runner, known)
  local newcomers = redis.call('ZRANGE', runners.NEWCOMERS, '0', '-1')
  if #newcomers == 0 then return nil end
  local joined = redis.call('ZSCORE', runners.NEWCOMERS, runner)
  if joined then
    local is_first = newcomers[1] == runner and #newcomers == redis.call('ZCARD', runners.LEASES)
    if not is_first then return nil, tonumber(joined) end
    redis.call('ZREM', runners.NEWCOMERS, runner)
  end
  for _, id in ipairs(known) do
    if redis.call('ZREM', runners.NEWCOMERS, id) == 1 then runners.notify(step, id, {kind = 'work'}) end
  end
  return redis.call('ZRANGE', runners.NEWCOMERS, '0', '-1')
end

-- A runner is back that Redis knows nothing of, as after a restart with no data. No inquiry can list the
-- others, so starts pause until each has had time to come and testify.
function inquiries.await_strangers(step)
  redis.call('HSET', server.KEY, 'paused_until', step.now + RENEWAL_MS)
end

return inquiries
