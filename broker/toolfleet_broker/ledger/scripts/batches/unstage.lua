#!lua flags=allow-oom
-- Removes the pieces of a batch that was not stored.
-- In:  batch.
-- Out: nothing.
local steps = require('steps')
local retention = require('retention')

return steps.write(function(step, request)
  retention.forget_staging(step, request.batch)
end)
