#!lua flags=no-writes
-- Reads the counts of each minute of the last hour.
-- In:  tool (optional).
-- Out: minutes, oldest first: each with its start, its counts, and whether the queues were sampled in it.
local steps = require('steps')
local hashes = require('hashes')
local counts = require('counts')

return steps.read(function(step, request)
  local minutes = {}
  for back = counts.MINUTES - 1, 0, -1 do
    minutes[#minutes + 1] = {
      start = hashes.digits(step.now - step.now % counts.MINUTE_MS - back * counts.MINUTE_MS),
      counts = hashes.all(counts.minute_key(step, back, request.tool)),
      sampled = redis.call('HEXISTS', counts.minute_key(step, back), 'w -') == 1,
    }
  end
  return {minutes = minutes}
end)
