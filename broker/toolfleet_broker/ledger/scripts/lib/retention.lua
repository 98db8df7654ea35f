-- Keeps a finished batch for its retention, and then removes it.
local hashes = require('hashes')
local batches = require('batches')
local timers = require('timers')

local retention = {}

function retention.forget_batch(_, id)
  local hash = batches.key(id)
  local key = redis.call('HGET', hash, 'key')
  if key then redis.call('DEL', batches.KEY .. key) end
  redis.call('UNLINK', hash)
  timers.clear_expiry('batch', id)
end

-- Call it once the batch and its follow-ups have finished.
function retention.start(step, batch)
  if batch.retention == 0 then return retention.forget_batch(step, batch.id) end
  local expires = step.now + batch.retention
  redis.call('HSET', batch.hash, 'expires', hashes.digits(expires))
  timers.set_expiry(step, 'batch', batch.id, expires)
end

function retention.forget_staging(_, id)
  redis.call('UNLINK', batches.STAGING .. id)
  timers.clear_expiry('staging', id)
end

return retention
