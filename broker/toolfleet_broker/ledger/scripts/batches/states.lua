#!lua flags=no-writes
-- Reads where calls of a batch stand.
-- In:  batch, first and last (indexes).
-- Out: states, logs and progress: one of each a call, absent where it has none. A queued call has no state.
local steps = require('steps')
local batches = require('batches')

return steps.read(function(step, request)
  local batch, indexes = {hash = batches.key(request.batch)}, {}
  for index = request.first, request.last do indexes[#indexes + 1] = string.format('%d', index) end
  return {
    states = steps.attach(step, batches.values(batch, 'state:', indexes)),
    logs = steps.attach(step, batches.values(batch, 'log:', indexes)),
    progress = steps.attach(step, batches.values(batch, 'progress:', indexes)),
  }
end)
