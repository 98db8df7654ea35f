#!lua flags=allow-oom
-- Fires due timers, so that deadlines hold while no worker is up, and finds the batches that have ended.
-- In:  batches.
-- Out: now, next_timer (ms from now, if there is one), and ended: those of the batches that are finished or gone.
local steps = require('steps')
local batches = require('batches')
local due = require('due')

return steps.write(function(step, request)
  local next_timer, ended = due.fire(step), {}
  for _, id in ipairs(request.batches) do
    local calls, settled = unpack(redis.call('HMGET', batches.key(id), 'calls', 'settled'))
    if calls == settled then ended[#ended + 1] = id end
  end
  return {now = step.stamp, next_timer = next_timer, ended = ended}
end)
