#!lua flags=no-writes
-- Reads what a timeline needs besides a call's own records.
-- In:  approvals, runners (ids).
-- Out: decided (each approval's time, once it has one) and workers (the name of each runner's).
local steps = require('steps')
local approvals = require('approvals')
local deaths = require('deaths')

return steps.read(function(_, request)
  local decided, workers = {}, {}
  for _, id in ipairs(request.approvals) do decided[id] = (approvals.load(id) or {}).decided end
  for _, id in ipairs(request.runners) do workers[id] = deaths.worker_name(id) end
  return {decided = decided, workers = workers}
end)
