-- The approval queue: requests, their decisions, and the history.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local calls = require('calls')
local lanes = require('lanes')
local settling = require('settling')
local timers = require('timers')

local approvals = {}

local APPROVAL, COUNTER = steps.PREFIX .. 'approval:', steps.PREFIX .. 'approval-turn'
-- A stream, which consumer groups read. It has the same name as the channel that tells of changes.
approvals.REQUESTS = steps.PREFIX .. 'approvals'
approvals.DECIDERS = 'deciders'
local CLOSING_COST = 2

local FIELDS = {
  'status', 'batch', 'index', 'tool', 'requested', 'expires', 'retention', 'order', 'closed', 'decided', 'by',
  'reason', 'cause', 'digest',
}

-- `listing` is 'pending' or 'history'. Each is a sorted set, for all tools and for each one.
function approvals.listing_key(listing, tool)
  return steps.PREFIX .. listing .. (tool and ':' .. tool or '')
end

function approvals.stream_id(order)
  return order .. '-0'
end

function approvals.announce(news)
  redis.call('PUBLISH', approvals.REQUESTS, news)
end

-- The approval's small fields by name, with its `id`. Nil if there is no such approval.
function approvals.load(id)
  local approval = hashes.get(APPROVAL .. id, FIELDS)
  approval.id = id
  return approval.status and approval or nil
end

-- A `StoredApproval` of approvals.py and the size of its arguments, or nil.
function approvals.describe(step, id)
  local approval = approvals.load(id)
  if not approval then return nil end
  local texts = hashes.get(APPROVAL .. id, {'request', 'arguments', 'edited'})
  for name, text in pairs(texts) do approval[name] = steps.attach(step, text) end
  return approval, #texts.arguments
end

-- Parks a call. `new` is a `NewApproval` of approvals.py.
function approvals.request(step, batch, index, lane, new)
  local order, tool = redis.call('INCR', COUNTER), select(2, lanes.split(lane))
  local expires = step.now + new.ttl
  calls.set_state(batch.id, index, {state = 'awaiting_approval', approval = new.id})
  redis.call('HSET', APPROVAL .. new.id, 'status', 'pending', 'batch', batch.id, 'index', index, 'tool', tool,
    'request', steps.text(new.request), 'arguments', steps.text(new.arguments), 'digest', new.digest,
    'requested', step.stamp, 'expires', expires, 'retention', new.retention, 'order', order)
  redis.call('ZADD', approvals.listing_key('pending'), order, new.id)
  redis.call('ZADD', approvals.listing_key('pending', tool), order, new.id)
  timers.set('approval', new.id, expires)
  redis.call('XADD', approvals.REQUESTS, approvals.stream_id(order), 'id', new.id, 'tool', tool)
  approvals.announce('requested')
  if new.webhook then require('followups').queue(step, new.id, steps.text(new.webhook)) end
end

-- Moves a pending approval to the history. `decision` is {status, by, reason, cause}.
local function close(step, approval, decision)
  local id, closed = approval.id, redis.call('INCR', COUNTER)
  redis.call('HSET', APPROVAL .. id, 'decided', step.stamp, 'closed', closed)
  for field, value in pairs(decision) do redis.call('HSET', APPROVAL .. id, field, value) end
  for _, tool in ipairs({false, approval.tool}) do
    redis.call('ZREM', approvals.listing_key('pending', tool), id)
    redis.call('ZADD', approvals.listing_key('history', tool), closed, id)
  end
  redis.call('XACK', approvals.REQUESTS, approvals.DECIDERS, approvals.stream_id(approval.order))
  timers.clear('approval', id)
  timers.set_expiry(step, 'approval', id, step.now + approval.retention)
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

-- `grant` is the opaque record that lets the call run. `edited` are its arguments, if the approver changed them.
function approvals.approve(step, approval, by, reason, grant, edited)
  close(step, approval, {status = 'approved', by = by, reason = reason, edited = edited})
  redis.call('HSET', batches.key(approval.batch), 'grant:' .. approval.index, grant)
  calls.requeue(step, approval.batch, approval.index, lanes.name('call', approval.tool))
end

function approvals.expire(step, id)
  local approval = approvals.load(id)
  if approval and approval.status == 'pending' then refuse(step, approval, {status = 'expired', cause = 'expired'}) end
end

-- Its batch was cancelled, for this `Cause`.
function approvals.cancel(step, id, cause)
  local approval = approvals.load(id)
  if approval and approval.status == 'pending' then close(step, approval, {status = 'cancelled', cause = cause}) end
end

function approvals.forget(_, id)
  local approval = approvals.load(id)
  if not approval then return end
  redis.call('DEL', APPROVAL .. id)
  redis.call('ZREM', approvals.listing_key('history'), id)
  redis.call('ZREM', approvals.listing_key('history', approval.tool), id)
  redis.call('XDEL', approvals.REQUESTS, approvals.stream_id(approval.order))
end

return approvals
