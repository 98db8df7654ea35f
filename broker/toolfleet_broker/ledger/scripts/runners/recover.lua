#!lua flags=allow-oom
-- Applies reports in a retired runner's name, and fires the timers that this makes due. Two workers may do
-- so at once; the fence lets one through.
-- In:  runner, reports.
-- Out: nothing.
local steps = require('steps')
local due = require('due')
local reports = require('reports')
local runners = require('runners')

return steps.write(function(step, request)
  if not redis.call('ZSCORE', runners.RETIRED, request.runner) then return end
  reports.apply(step, request.runner, request.reports)
  if redis.call('EXISTS', runners.claims_key(request.runner)) == 0 then
    redis.call('ZREM', runners.RETIRED, request.runner)
  end
  due.fire(step)
end)
