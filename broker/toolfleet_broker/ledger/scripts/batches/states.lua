#!lua flags=no-writes
-- Reads where calls of a batch stand.
-- In:  batch, first and last (indexes).
-- Out: states, logs and progress: one of each a call, absent where it has none. A queued call has no state.
local steps = require('steps')
local batches = require('batches')
local calls = require('calls')

-- A repeat stands where the call that it waits for does, if that one waits for a person.
local function follow_repeats(states)
  for position, encoded in ipairs(states) do
    local first = encoded and cjson.decode(encoded).first
    local state = first and calls.state(calls.split(first))
    if state and state.approval then states[position] = cjson.encode(state) end
  end
end

return steps.read(function(step, request)
  local batch, indexes = {hash = batches.key(request.batch)}, {}
  for index = request.first, request.last do indexes[#indexes + 1] = string.format('%d', index) end
  local states = batches.values(batch, 'state:', indexes)
  if redis.call('HEXISTS', batch.hash, 'has_unique') == 1 then follow_repeats(states) end
  return {
    states = steps.attach(step, states),
    logs = steps.attach(step, batches.values(batch, 'log:', indexes)),
    progress = steps.attach(step, batches.values(batch, 'progress:', indexes)),
  }
end)
