#!lua flags=allow-oom
-- Adds a worker's counts to the totals and to the present window.
-- In:  counts (amounts by field), windows (how many are kept).
-- Out: nothing.
local steps = require('steps')
local counts = require('counts')

return steps.write(function(step, request)
  local window = counts.window_key(step, 0)
  for field, amount in pairs(request.counts) do
    redis.call('HINCRBY', counts.TOTALS, field, string.format('%d', amount))
    redis.call('HINCRBY', window, field, string.format('%d', amount))
  end
  redis.call('PEXPIRE', window, (request.windows + 1) * counts.WINDOW_MS)
end)
