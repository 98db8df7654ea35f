#!lua flags=allow-oom
-- Renews a consumer's hold on its event. A lease of 0 leaves the event to the rest of the group.
-- In:  a `Consumer` of events.py.
-- Out: nothing.
local steps = require('steps')
local event_groups = require('event_groups')

return steps.write(function(step, consumer)
  local held = event_groups.held(consumer)
  if held then event_groups.hold(step, consumer, held) end
end)
