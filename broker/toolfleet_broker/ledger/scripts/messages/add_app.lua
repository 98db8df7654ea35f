#!lua flags=allow-oom
-- Notes one of the user's Celery apps.
-- In:  name, source (a `Source` of messages.py, or {} for an app on another broker).
-- Out: nothing.
local steps = require('steps')
local tasks = require('tasks')

return steps.write(function(_, request)
  redis.call('HSET', tasks.APPS, request.name, steps.text(request.source))
end)
