-- The life of an approval: its request, its closing, and the end of its place in the history.
local steps = require('steps')
local batches = require('batches')
local calls = require('calls')
local consumers = require('consumers')
local events = require('events')
local index = require('approval_index')
local lanes = require('lanes')
local outcomes = require('approval_outcomes')
local permissions = require('permissions')
local records = require('approval_records')
local settling = require('settling')
local timers = require('timers')

local approvals = {load = records.load, listing_key = index.key}

local COUNTER = steps.PREFIX .. 'approval-turn'
-- Counts every change, so that a watcher can tell whether there was one.
approvals.CHANGES = steps.PREFIX .. 'approval-changes'
local CLOSING_COST, FORGETTING_COST, REMINDING_COST = 5, 3, 1

-- The channel has the same name as the stream of requests.
function approvals.announce(news)
  redis.call('INCR', approvals.CHANGES)
  redis.call('PUBLISH', consumers.REQUESTS, news)
end

function approvals.facts(approval)
  return {
    approval_id = approval.id, batch_id = approval.batch, index = approval.index, tool = approval.tool,
    status = approval.status,
  }
end

local function emit(step, kind, approval)
  local facts = approvals.facts(approval)
  -- Events are out of an erasure's reach, so they never name the call's own identity.
  local last = approval.votes[#approval.votes]
  if last and last.who ~= approval.facets.identity then facts.by = approval.by or nil end
  events.emit(step, kind, facts)
end

-- One timer serves for the next reminder and for the expiry.
function approvals.set_timer(step, approval)
  local every = records.terms(approval).remind_every
  local reminder = every and step.now + math.ceil(every * 1000) or math.huge
  timers.set('approval', approval.id, math.min(reminder, tonumber(approval.expires)))
end

-- Moves a pending approval to the history. `decision` has `status`, and any of by, reason and cause.
local function close(step, approval, decision)
  index.remove(approval)
  decision.doubted = records.is_in_doubt(approval) and '1'
  decision.decided, decision.closed = step.stamp, redis.call('INCR', COUNTER)
  records.update(approval, decision)
  index.add(approval)
  redis.call('HDEL', records.key(approval.id), 'grant', 'reminder', 'last_post')
  consumers.withdraw(approval)
  timers.clear('approval', approval.id)
  timers.set_expiry(step, 'approval', approval.id, step.now + approval.retention)
  emit(step, approval.status == 'expired' and 'approval.expired' or 'approval.decided', approval)
  approvals.announce('closed')
  step.effort = step.effort - CLOSING_COST
end

local function refuse(step, approval, decision)
  close(step, approval, decision)
  local batch = batches.load(approval.batch)
  if not batch or batch.cancelled then return end
  local why = {status = 'denied', cause = decision.cause or 'denied', reason = decision.reason}
  settling.end_calls(step, batch, {approval.index}, why)
end

function approvals.deny(step, approval, by, reason)
  refuse(step, approval, {status = 'denied', by = by, reason = reason})
end

-- `grant` is the opaque record that lets the call run.
function approvals.approve(step, approval, by, reason, grant)
  close(step, approval, {status = 'approved', by = by, reason = reason})
  redis.call('HSET', batches.key(approval.batch), 'grant:' .. approval.index, grant)
  outcomes.expect(approval)
  calls.requeue(step, approval.batch, approval.index, lanes.name('call', approval.tool))
end

-- Parks a call, unless a permission lets it through. `new` is a `NewApproval` of approvals.py.
function approvals.request(step, batch, call, lane, new)
  -- An earlier approval of this call did not cover what would now run.
  outcomes.record(step, batch, {indexes = {call}, status = 'paused'})
  local approval = {id = new.id, votes = {}}
  records.update(approval, {
    status = 'pending', batch = batch.id, index = call, tool = select(2, lanes.split(lane)), owner = batch.owner,
    requested = step.stamp, expires = math.min(step.now + new.ttl, batch.deadline or math.huge),
    retention = new.retention, order = redis.call('INCR', COUNTER), digest = new.digest, terms = new.terms,
    facets = new.facets, permission = new.permission, request = steps.text(new.request),
    arguments = steps.text(new.arguments), secrets = new.secrets and steps.text(new.secrets),
    grant = new.grant and steps.text(new.grant),
    doubted = require('doubt').may_have_asked(step, batch, call) and '1',
  })
  local earlier = not approval.doubted and permissions.find(step, approval)
  if earlier then
    records.update(approval, {remembered_from = earlier.id, votes = earlier.votes})
    return approvals.approve(step, approval, earlier.by, nil, steps.text(new.grant))
  end
  calls.set_state(batch.id, call, {state = 'awaiting_approval', approval = new.id})
  index.add(approval)
  approvals.set_timer(step, approval)
  redis.call('XADD', consumers.REQUESTS, consumers.stream_id(approval.order), 'id', new.id, 'tool', approval.tool)
  emit(step, 'approval.requested', approval)
  approvals.announce('requested')
  if new.webhook then
    redis.call('HSET', records.key(new.id), 'reminder', steps.text(new.reminder), 'last_post', new.id)
    require('followups').queue(step, new.id, steps.text(new.webhook))
  end
end

-- Closes a pending approval whose batch or whose time has ended. Returns whether it did.
function approvals.close_if_late(step, approval)
  local batch = batches.load(approval.batch)
  if not batch or batch.cancelled then
    close(step, approval, {status = 'cancelled', cause = batch and batch.cancelled or 'gone'})
  elseif batches.is_past_deadline(step, batch) then
    close(step, approval, {status = 'cancelled', cause = 'deadline'})
    require('cancelling').cancel_at_deadline(step, batch.id)
  elseif tonumber(approval.expires) <= step.now then
    refuse(step, approval, {status = 'expired', cause = 'expired'})
  end
  return approval.status ~= 'pending'
end

-- None is posted while an earlier post is still being tried, so they don't pile up behind a receiver that is down.
local function post_reminder(step, id)
  local reminder, last_post = unpack(redis.call('HMGET', records.key(id), 'reminder', 'last_post'))
  if not reminder or batches.load(last_post) then return end
  local followup_id = id .. '-' .. step.stamp
  redis.call('HSET', records.key(id), 'last_post', followup_id)
  require('followups').queue(step, followup_id, reminder)
end

function approvals.on_timer(step, id)
  local approval = records.load(id)
  if not approval or approval.status ~= 'pending' or approvals.close_if_late(step, approval) then return end
  emit(step, 'approval.reminded', approval)
  post_reminder(step, id)
  approvals.set_timer(step, approval)
  step.effort = step.effort - REMINDING_COST
end

-- Its batch was cancelled, for this `Cause`.
function approvals.cancel(step, id, cause)
  local approval = records.load(id)
  if approval and approval.status == 'pending' then close(step, approval, {status = 'cancelled', cause = cause}) end
end

function approvals.forget(step, id)
  local approval = records.load(id)
  if not approval then return end
  permissions.withdraw(step, approval)
  index.remove(approval)
  redis.call('UNLINK', records.key(id))
  redis.call('XDEL', consumers.REQUESTS, consumers.stream_id(approval.order))
  step.effort = step.effort - FORGETTING_COST
end

return approvals
