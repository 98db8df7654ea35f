-- The approval queue's consumers: their leases, and the approvals that deciders pass on to each other.
local steps = require('steps')
local hashes = require('hashes')
local records = require('approval_records')

local consumers = {}

local LEASES = steps.PREFIX .. 'consumers:'
-- A stream, which the groups read.
consumers.REQUESTS = steps.PREFIX .. 'approvals'
consumers.GROUPS = steps.PREFIX .. 'consumer-groups'
consumers.DECIDERS = 'deciders'
-- The approvals that a decider could not close alone, by when they were passed on. Each other decider looks
-- at them once. In the stream they belong to a stand-in consumer.
consumers.PASSED_ON = steps.PREFIX .. 'approvals-passed-on'
local STAND_IN, COUNTER = 'passed-on', steps.PREFIX .. 'approval-turn'
-- A program that polls is a new consumer each time, and may do so for days.
local MOST_OFFERS_KEPT = 100

function consumers.stream_id(order)
  return hashes.digits(tonumber(order)) .. '-0'
end

function consumers.leases_key(group)
  return LEASES .. group
end

-- A consumer's name in the stream. The prefix sets it apart from the stand-ins "for:<tool>".
function consumers.name(consumer)
  return 'by:' .. consumer
end

-- `member` is a `Consumer` of approvals.py.
function consumers.renew(step, member)
  redis.call('ZADD', LEASES .. member.group, step.now + member.lease, consumers.name(member.name))
end

-- Takes a pending approval from the decider that has it, if one has. With `holder`, only from that one.
function consumers.pass_on(approval, holder)
  if redis.call('SISMEMBER', consumers.GROUPS, consumers.DECIDERS) == 0 then return end
  local entry = consumers.stream_id(approval.order)
  local given = redis.call('XPENDING', consumers.REQUESTS, consumers.DECIDERS, entry, entry, 1)[1]
  if not given then return end
  local _, owner = unpack(given)
  if holder and owner ~= holder then return end
  redis.call('XCLAIM', consumers.REQUESTS, consumers.DECIDERS, STAND_IN, 0, entry, 'JUSTID')
  redis.call('ZADD', consumers.PASSED_ON, redis.call('INCR', COUNTER), approval.id)
  redis.call('PUBLISH', consumers.REQUESTS, 'released')
end

-- Notes that a decider is given the approval as it now stands. Returns false if it has had it before.
function consumers.note_offer(approval, name)
  local key, offer = records.key(approval.id), approval.revision .. ' ' .. name
  local offers = hashes.list(redis.call('HGET', key, 'offered'))
  for _, earlier in ipairs(offers) do
    if earlier == offer then return false end
  end
  offers[#offers + 1] = offer
  if #offers > MOST_OFFERS_KEPT then table.remove(offers, 1) end
  redis.call('HSET', key, 'offered', cjson.encode(offers))
  return true
end

-- The approval is closed, so deciders have no more use for it.
function consumers.withdraw(approval)
  redis.call('XACK', consumers.REQUESTS, consumers.DECIDERS, consumers.stream_id(approval.order))
  redis.call('ZREM', consumers.PASSED_ON, approval.id)
  redis.call('HDEL', records.key(approval.id), 'offered')
end

return consumers
