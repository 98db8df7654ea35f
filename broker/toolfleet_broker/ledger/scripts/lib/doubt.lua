-- Keeps a call that may not repeat from running twice, when Redis may have lost writes. It judges by what
-- lib/inquiries.lua has heard from the runners, and by what producers recall.
--
-- A batch that Redis lost whole may be sent again under its key. A witness that began it has the key spent. If a
-- witness may be missing, a producer's word that it sent the batch before puts its calls in doubt. The word
-- comes with the batch, or as that producer next connects, and then it covers unique values too.
--
-- What brings a batch can come back with a snapshot, and bring it again: a Celery message, the task or batch that
-- it follows, or the call that submits it. So a batch is in doubt by its `root_turn`, which is the turn of that.
local hashes = require('hashes')
local batches = require('batches')
local inquiries = require('inquiries')
local server = require('server')
local turns = require('turns')

local doubt = {}

-- A turn that is always in doubt.
local BEFORE_ALL = -1

-- The ledger can't say what ran before this time: it is new, or lost writes that no witness could tell of.
local function accounts_from()
  return redis.call('HGET', server.KEY, 'accounts_from')
end

-- When the latest loss was noticed. If it has no witness, the ledger accounts from then on.
local function loss_noticed_at()
  local inquiry = inquiries.current()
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

-- What a runner remembers of calls that begin, and gives back as a witness.
function doubt.describe_run(batch, indexes)
  return {batch = batch.id, indexes = indexes, key = batch.key or nil}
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
  local inquiry = inquiries.current()
  return inquiry and hashes.digits(inquiry.turn) or redis.call('HGET', server.KEY, 'loss_turn')
end

-- Whether Redis may have lost a run of the batch, so that the ledger can't say that a call of it did not run.
function doubt.may_have_lost_runs(step, batch)
  if batch.root_turn <= tonumber(doubt.last_loss_turn() or -1) then return true end
  -- A newer batch may be the second sending of one that Redis lost, which witnesses tell or have yet to tell.
  if not (batch.key or batch.first_accepted_at) then return false end
  local paused_until = tonumber(redis.call('HGET', server.KEY, 'paused_until') or 0)
  if inquiries.current() or paused_until > step.now then return true end
  return may_have_run_unseen(step, batch, true) or require('retention').is_spent(step, batch.key or batch.id)
end

-- Whether a call of a batch with this turn may have been made again, in a time that no witness has told of.
function doubt.may_have_lost_reruns(turn)
  local inquiry = inquiries.current()
  return tonumber(turn) <= tonumber(inquiry and inquiry.turn or redis.call('HGET', server.KEY, 'doubt_turn') or -1)
end

-- The root turn for a call in the `then` of that batch. If the batch may have been sent before, so may the call.
function doubt.root_turn_of_body(step, followed)
  if may_have_run_unseen(step, followed, true) then return BEFORE_ALL end
  -- An open inquiry has yet to find whether a witness is missing.
  local inquiry = (followed.key or followed.first_accepted_at) and inquiries.current()
  return inquiry and math.min(inquiry.turn, followed.root_turn) or followed.root_turn
end

-- The root turn for the keyed child of a call whose attempt began at `since`. An attempt that began before the last
-- loss was never undone, so it is not the second to submit this child.
function doubt.root_turn_of_child(parent, index, since)
  if doubt.loss_since(tonumber(since)) then return nil end
  return tonumber(redis.call('HGET', parent.hash, 'confirmed:' .. index) or parent.root_turn)
end

-- Names a call's requests for approval, also once its batch is sent again.
function doubt.name_request(batch, index)
  return (batch.key or batch.id) .. '?' .. index
end

-- A witness has heard that request in the lost time.
function doubt.note_asked(step, name)
  require('retention').spend(step, name)
end

-- Whether Redis may have lost an earlier request for this call, and with it a denial.
function doubt.may_have_asked(step, batch, index)
  if require('retention').is_spent(step, doubt.name_request(batch, index)) then return true end
  if inquiries.awaits_witnesses(step) then return doubt.may_have_lost_runs(step, batch) end
  return doubt.may_have_lost_reruns(batch.root_turn) or may_have_run_unseen(step, batch, true)
end

-- Approvals with an `order` up to this were requested before Redis may have lost their decisions.
function doubt.last_doubted_order()
  local inquiry = inquiries.current()
  return tonumber(inquiry and inquiry.order or redis.call('HGET', server.KEY, 'doubt_order') or 0)
end

-- A person has confirmed that the call of such an approval has not run.
function doubt.confirm_call(step, batch_id, index)
  redis.call('HSET', batches.key(batch_id), 'confirmed:' .. index, turns.next(step))
end

return doubt
