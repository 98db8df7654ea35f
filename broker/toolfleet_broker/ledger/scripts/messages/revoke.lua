#!lua flags=allow-oom
-- Revokes Celery tasks: cancels what they brought, and remembers them in case their messages are yet to come.
-- In:  tasks (each a `RevokedTask` of messages.py), terminate, retention and most (for what is remembered).
-- Out: replicas.
local steps = require('steps')
local hashes = require('hashes')
local tasks = require('tasks')

return steps.write(function(step, request)
  for _, task in ipairs(request.tasks) do tasks.revoke(step, task, request.terminate) end
  redis.call('ZREMRANGEBYSCORE', tasks.REVOKED, '-inf', hashes.digits(step.now - request.retention))
  redis.call('ZREMRANGEBYRANK', tasks.REVOKED, 0, -1 - request.most)
  return {replicas = require('server').replicas_to_confirm(step)}
end)
