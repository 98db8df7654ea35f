-- Keeps a call that may not repeat from running twice, when Redis may have lost writes.
--
-- Such a loss opens an inquiry, during which no such call starts. Runners are its witnesses: each says what
-- it began, and which runners it saw join, since the last exchange that Redis still knows of.
--   * If every runner that Redis lists or that a witness names testifies in full, the calls that none began
--     go on.
--   * Otherwise `doubt_turn` is raised, and those of every batch up to that turn end as `lost`.
-- Either way, a call that a witness began is lost, and approvals up to `doubt_order` are marked.
--
-- A batch that Redis lost whole may be sent again under its key. A witness that began it has the key spent. If a
-- witness may be missing, a producer's word that it sent the batch before puts its calls in doubt. The word
-- comes with the batch, or as that producer next connects, and then it covers unique values too.
--
-- What brings a batch can come back with a snapshot, and bring it again: a Celery message, the task or batch that
-- it follows, or the call that submits it. So a batch is in doubt by its `root_turn`, which is the turn of that.
--
-- One runner is told of each cancellation, and testifies to it. No call goes on unless that runner has testified.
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

local doubt = {}

-- The runners that have yet to testify, and those that have.
local AWAITED, TESTIFIED = steps.PREFIX .. 'witnesses-awaited', steps.PREFIX .. 'witnesses-heard'
local APPROVAL_COUNTER = steps.PREFIX .. 'approval-turn'
local INQUIRY_MS = 10000
-- A worker renews its lease at least this often.
local RENEWAL_MS = 3000

local function load_inquiry()
  local inquiry = redis.call('HGET', server.KEY, 'inquiry')
  return inquiry and cjson.decode(inquiry) or nil
end

local function notify_runners(step, kind)
  local ids = redis.call('ZRANGE', runners.LEASES, 0, -1)
  for _, id in ipairs(ids) do runners.notify(step, id, {kind = kind}) end
  return ids
end

-- The ledger can't say what ran before this time: it is new, or lost writes that no witness could tell of.
local function accounts_from()
  return redis.call('HGET', server.KEY, 'accounts_from')
end

-- When the latest loss was noticed. If it has no witness, the ledger accounts from then on.
local function loss_noticed_at()
  local inquiry = load_inquiry()
  return inquiry and inquiry.at or accounts_from()
end

-- If a loss was noticed after this time, the time after which writes may be missing.
function doubt.loss_since(time)
  return time < tonumber(loss_noticed_at() or 0) and redis.call('HGET', server.KEY, 'lost_after')
end

-- The name has the loss's time, so it counts only if that loss turns out to lack a witness.
local function recalled_name(digest, noticed_at)
  return digest .. '@' .. noticed_at
end

-- Whether the ledger still has the batch of that key, or knows how the call with those values ended.
local function still_knows(name, lost_after)
  if not name.batch then return redis.call('EXISTS', batches.KEY .. name.digest) == 1 end
  local hash = batches.key(name.batch)
  if redis.call('EXISTS', hash) == 0 then return name.at < lost_after end
  return redis.call('HEXISTS', hash, 'call:' .. name.index) == 0
end

-- `names` are the keys and unique values that a producer has sent.
function doubt.note_recalled(step, names)
  local noticed_at, lost_after = loss_noticed_at(), tonumber(redis.call('HGET', server.KEY, 'lost_after') or 0)
  for _, name in ipairs(names) do
    if name.at < tonumber(noticed_at) and not still_knows(name, lost_after) then
      require('retention').spend(step, recalled_name(name.digest, noticed_at), name.period)
    end
  end
  redis.call('HSET', server.KEY, 'has_recalled', '1')
end

local function was_recalled(step, digest)
  return digest and require('retention').is_spent(step, recalled_name(digest, accounts_from() or ''))
end

local function may_have_run_unseen(step, batch, has_recalled)
  if has_recalled and was_recalled(step, batch.key) then return true end
  return batch.first_accepted_at and tonumber(batch.first_accepted_at) < tonumber(accounts_from() or math.huge)
end

-- Whether a forgotten call may have run with this one's unique values, and no person has asked for this run.
local function may_repeat_unseen(step, batch, index)
  local values, confirmed, replay_of = unpack(redis.call('HMGET', batch.hash,
    'unique:' .. index, 'confirmed:' .. index, 'replay_of'))
  return not (confirmed or replay_of) and was_recalled(step, values)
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

function doubt.end_inquiry(step)
  local inquiry = load_inquiry()
  if inquiry then close(step, inquiry, 'unknown') end
end

-- Each runner is called, since an idle one would not find that its last report is gone. Returns their ids.
function doubt.start_era(step, lost_after)
  redis.call('HSET', server.KEY, 'era', step.stamp .. '-' .. hashes.digits(turns.next(step)))
  redis.call('HDEL', server.KEY, 'lost_after')
  if lost_after then redis.call('HSET', server.KEY, 'lost_after', lost_after) end
  return notify_runners(step, 'testify')
end

-- An empty ledger is new, or has lost everything.
function doubt.start_ledger(step)
  doubt.start_era(step, '0')
  redis.call('HSET', server.KEY, 'accounts_from', step.stamp)
end

-- The messages that were in Celery's lists at a loss, or nil. They count as of its `turn`. Once a worker has looked,
-- `left` is their number in each list.
function doubt.load_backlog()
  local backlog = redis.call('HGET', server.KEY, 'backlog')
  return backlog and cjson.decode(backlog) or nil
end

function doubt.shrink_backlog(backlog, counts)
  backlog.left = {}
  for list, count in pairs(counts) do backlog.left[list] = count > 0 and count or nil end
  if not next(backlog.left) then return redis.call('HDEL', server.KEY, 'backlog') end
  redis.call('HSET', server.KEY, 'backlog', cjson.encode(backlog))
end

-- `inquiry` has `provable` if witnesses can account for every run, and `lost_after` if it is known that no earlier
-- write is missing. After a failover it has `heard_at` and `safe_until`: the old primary did nothing without this
-- replica between those times.
function doubt.open_inquiry(step, inquiry)
  doubt.end_inquiry(step)
  local witnesses = doubt.start_era(step, inquiry.lost_after or '0')
  inquiry.at, inquiry.turn = step.stamp, turns.next(step)
  inquiry.order = redis.call('GET', APPROVAL_COUNTER) or '0'
  local backlog = doubt.load_backlog() or {turn = hashes.digits(inquiry.turn)}
  redis.call('HSET', server.KEY, 'backlog', cjson.encode({turn = backlog.turn}))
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
function doubt.hear_worker(step, renewed_at, lease)
  local inquiry = load_inquiry()
  if not inquiry then return end
  if inquiry.safe_until and renewed_at >= inquiry.heard_at - RENEWAL_MS and renewed_at < inquiry.safe_until then
    close(step, inquiry, 'nothing_lost')
  elseif step.now - renewed_at >= lease then
    spoil(inquiry) -- It may have been given up for dead, and then not told of those who joined.
  end
end

-- `note` has a revoked Celery `task`, or a `batch` with its `cause` and perhaps one call's `index`.
function doubt.tell_of_cancellation(step, note)
  if server.load().durable then return end -- If such a server loses writes, no call goes on.
  local freshest = redis.call('ZRANGE', runners.LEASES, '-1', '-1')[1]
  if freshest then runners.notify(step, freshest, {kind = 'work', note = {cancelled = note}}) end
end

-- `run` is what `describe_run` gave.
function doubt.note_run(step, run)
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
function doubt.note_witness(step, runner, complete, others)
  local inquiry = load_inquiry()
  if not inquiry then return end
  if not complete then spoil(inquiry) end
  redis.call('SADD', TESTIFIED, runner)
  redis.call('SREM', AWAITED, runner)
  for _, other in ipairs(others) do
    if redis.call('SISMEMBER', TESTIFIED, other) == 0 then redis.call('SADD', AWAITED, other) end
  end
  if redis.call('EXISTS', AWAITED) == 0 then close(step, inquiry, inquiry.provable and 'all_known' or 'unknown') end
end

-- What a runner remembers of calls that begin, and gives back as a witness.
function doubt.describe_run(batch, indexes)
  return {batch = batch.id, indexes = indexes, key = batch.key or nil}
end

function doubt.add_newcomer(step, runner)
  if server.load().durable then return end
  notify_runners(step, 'newcomer')
  redis.call('ZADD', runners.NEWCOMERS, turns.next(step), runner)
end

-- The runner has heard of `known`. Returns the newcomers that it has yet to hear of or, if it is still one
-- itself, nil and the turn at which it joined.
function doubt.meet_newcomers(step, runner, known)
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

-- Splits calls that may not repeat into those that may start and those that may not, with the `Cause`.
function doubt.screen(step, facts, batch, indexes)
  if (batch.key or facts.has_lost_batches) and require('retention').is_spent(step, batch.key or batch.id) then
    return {}, indexes, 'sent_before'
  end
  if may_have_run_unseen(step, batch, facts.has_recalled) then return {}, indexes, 'doubt' end
  -- A call that has unique values comes here alone.
  if facts.has_recalled and batch.has_unique and #indexes == 1 and may_repeat_unseen(step, batch, indexes[1]) then
    return {}, indexes, 'doubt'
  end
  local doubt_turn = tonumber(facts.doubt_turn or -1)
  if batch.root_turn > doubt_turn and not batch.has_witnessed then return indexes, {} end
  local sure, unsure = {}, {}
  for _, index in ipairs(indexes) do
    local witnessed, confirmed = unpack(redis.call('HMGET', batch.hash, 'witnessed:' .. index, 'confirmed:' .. index))
    table.insert(not witnessed and tonumber(confirmed or batch.root_turn) > doubt_turn and sure or unsure, index)
  end
  return sure, unsure, 'doubt'
end

-- What has a turn up to this one was there when Redis last may have lost writes.
function doubt.last_loss_turn()
  local inquiry = load_inquiry()
  return inquiry and hashes.digits(inquiry.turn) or redis.call('HGET', server.KEY, 'loss_turn')
end

-- Whether Redis may have lost a run of the batch, so that the ledger can't say that a call of it did not run.
function doubt.may_have_lost_runs(step, batch)
  if batch.root_turn <= tonumber(doubt.last_loss_turn() or -1) then return true end
  -- A newer batch may be the second sending of one that Redis lost, which witnesses tell or have yet to tell.
  if not (batch.key or batch.first_accepted_at) then return false end
  if load_inquiry() or tonumber(redis.call('HGET', server.KEY, 'paused_until') or 0) > step.now then return true end
  return may_have_run_unseen(step, batch, true) or require('retention').is_spent(step, batch.key or batch.id)
end

-- Whether a call of a batch with this turn may have been made again, in a time that no witness has told of.
function doubt.may_have_lost_reruns(turn)
  local inquiry = load_inquiry()
  return tonumber(turn) <= tonumber(inquiry and inquiry.turn or redis.call('HGET', server.KEY, 'doubt_turn') or -1)
end

-- The root turn for the keyed child of a call whose attempt began at `since`. An attempt that began before the last
-- loss was never undone, so it is not the second to submit this child.
function doubt.root_turn_of_child(parent, index, since)
  if doubt.loss_since(tonumber(since)) then return nil end
  return tonumber(redis.call('HGET', parent.hash, 'confirmed:' .. index) or parent.root_turn)
end

-- A runner is back that Redis knows nothing of, as after a restart with no data. No inquiry can list the
-- others, so starts pause until each has had time to come and testify.
function doubt.await_strangers(step)
  redis.call('HSET', server.KEY, 'paused_until', step.now + RENEWAL_MS)
end

-- Approvals with an `order` up to this were requested before Redis may have lost their decisions.
function doubt.last_doubted_order()
  local inquiry = load_inquiry()
  return tonumber(inquiry and inquiry.order or redis.call('HGET', server.KEY, 'doubt_order') or 0)
end

-- A person has confirmed that the call of such an approval has not run.
function doubt.confirm_call(step, batch_id, index)
  redis.call('HSET', batches.key(batch_id), 'confirmed:' .. index, turns.next(step))
end

return doubt
