#!lua flags=allow-oom
-- Renews a consumer's lease. A lease of 0 hands its undecided approvals to the others at once.
-- In:  a `Consumer` of approvals.py.
-- Out: nothing.
local steps = require('steps')
local consumers = require('consumers')

return steps.write(function(step, consumer)
  consumers.renew(step, consumer)
  if consumer.lease == 0 then require('approvals').announce('released') end
end)
