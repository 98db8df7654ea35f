-- Counts of attempts, in total and for each ten seconds. monitor.py names the fields.
local steps = require('steps')

local counts = {}

counts.TOTALS = steps.PREFIX .. 'stats'
counts.WINDOW_MS = 10000

-- The present window, or the one that lies `back` before it.
function counts.window_key(step, back)
  return string.format('%s:%d', counts.TOTALS, math.floor(step.now / counts.WINDOW_MS) - back)
end

return counts
