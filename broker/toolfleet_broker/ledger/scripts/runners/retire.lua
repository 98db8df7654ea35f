#!lua flags=allow-oom
-- Retires runners: those that are named, and those whose leases ran out.
-- In:  runners, reserved (ms for which their calls are left to the caller), expired_before (optional).
--      The caller gives that time, because a request that sat out a stall of Redis must not end every lease.
-- Out: nothing.
local steps = require('steps')
local runners = require('runners')

local MOST_EXPIRED = 50

return steps.write(function(step, request)
  for _, id in ipairs(request.runners) do runners.retire(step, id, request.reserved) end
  if not request.expired_before then return end
  local expired = redis.call('ZRANGEBYSCORE', runners.LEASES, '-inf', request.expired_before, 'LIMIT', 0, MOST_EXPIRED)
  for _, id in ipairs(expired) do runners.retire(step, id, 0) end
end)
