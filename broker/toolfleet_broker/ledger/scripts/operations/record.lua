#!lua flags=allow-oom
-- Records an action that took other scripts to carry out.
-- In:  type, facts.
-- Out: nothing.
local steps = require('steps')
local events = require('events')

return steps.write(function(step, request)
  events.record_action(step, request.type, request.facts)
end)
