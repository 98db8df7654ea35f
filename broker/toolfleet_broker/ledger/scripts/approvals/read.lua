#!lua flags=no-writes
-- Reads one approval.
-- In:  id.
-- Out: approval, unless there is none.
local steps = require('steps')
local approvals = require('approvals')

return steps.read(function(step, request)
  return {approval = approvals.describe(step, request.id)}
end)
