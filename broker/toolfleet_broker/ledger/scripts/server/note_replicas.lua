#!lua flags=allow-oom
-- Records that too few replicas confirmed a write.
-- In:  answering (how many did).
-- Out: nothing.
local steps = require('steps')
local server = require('server')

return steps.write(function(step, request)
  server.note_replicas(step, request.answering)
end)
