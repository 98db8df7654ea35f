#!lua
-- Stores a piece of a large batch until `submit` adopts it. A full Redis refuses the script.
-- In:  batch, fields (of its hash: name, value, ...), ttl (after which pieces that were left are removed).
-- Out: nothing.
local steps = require('steps')
local batches = require('batches')
local timers = require('timers')

return steps.write(function(step, request)
  redis.call('HSET', batches.STAGING .. request.batch, steps.texts(request.fields))
  timers.set_expiry(step, 'staging', request.batch, step.now + request.ttl)
end)
