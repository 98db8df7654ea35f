-- How much the fleet keeps of failures and events. Any client's step may add to those, so the bounds are
-- stored: they are the settings of the worker that started last.
local steps = require('steps')
local hashes = require('hashes')

local bounds = {}

local BOUNDS = steps.PREFIX .. 'bounds'
-- Until a worker has started. These are the defaults of settings.py.
local DEFAULTS = {events = 100000, failures = 100000, failure_bytes = 134217728, failure_retention = 2592000000}

-- `given` is a `Bounds` of bounds.py.
function bounds.set(given)
  for name in pairs(DEFAULTS) do redis.call('HSET', BOUNDS, name, hashes.digits(given[name])) end
end

function bounds.get(step)
  if not step.bounds then
    local stored = hashes.all(BOUNDS)
    step.bounds = {}
    for name, default in pairs(DEFAULTS) do step.bounds[name] = tonumber(stored[name] or default) end
  end
  return step.bounds
end

return bounds
