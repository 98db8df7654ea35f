#!lua flags=no-writes
-- Lists a page of the calls that a retired runner had.
-- In:  runner (optional: any retired runner whose calls are not reserved).
-- Out: now, and if there are such calls, their runner and calls: each an `AbandonedCall` of runners.py.
--      options has each of their batches' options.
local steps = require('steps')
local batches = require('batches')
local calls = require('calls')
local lanes = require('lanes')
local runners = require('runners')

local PAGE, MOST_BYTES = 200, 1048576

return steps.read(function(step, request)
  local id = request.runner or redis.call('ZRANGEBYSCORE', runners.RETIRED, '-inf', step.stamp, 'LIMIT', 0, 1)[1]
  if not (id and redis.call('ZSCORE', runners.RETIRED, id)) then return {now = step.stamp} end
  local claims, found, options, bytes = runners.claims_key(id), {}, {}, 0
  for _, name in ipairs(redis.call('HRANDFIELD', claims, PAGE) or {}) do
    local claim = cjson.decode(redis.call('HGET', claims, name))
    claim.batch, claim.index = calls.split(name)
    claim.kind, claim.tool = lanes.split(claim.lane)
    claim.log = steps.attach(step, redis.call('HGET', batches.key(claim.batch), 'log:' .. claim.index))
    claim.is_unique = redis.call('HEXISTS', batches.key(claim.batch), 'unique:' .. claim.index) == 1
    found[#found + 1] = claim
    if not options[claim.batch] then
      local text = redis.call('HGET', batches.key(claim.batch), 'options') or '{}'
      options[claim.batch], bytes = steps.attach(step, text), bytes + #text
    end
    if bytes >= MOST_BYTES then break end
  end
  return {now = step.stamp, runner = id, calls = found, options = options}
end)
