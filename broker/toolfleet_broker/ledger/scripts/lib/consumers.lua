-- The leases of the approval queue's consumers.
local steps = require('steps')

local consumers = {}

local LEASES = steps.PREFIX .. 'consumers:'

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

return consumers
