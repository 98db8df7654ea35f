#!lua flags=allow-oom
-- Revokes Celery tasks: cancels what they brought, and remembers them in case their messages are yet to come.
-- In:  tasks (each a `RevokedTask` of messages.py), terminate, retention and most (for what is remembered).
-- Out: replicas.
local steps = require('steps')
local hashes = require('hashes')
local tasks = require('tasks')

return steps.write(function(step, request)
  for _, task in ipairs(request.tasks) do
    redis.call('ZADD', tasks.REVOKED, step.stamp, task.id)
    local delayed = redis.call('HGET', tasks.DELAYED, task.id)
    if delayed then redis.call('ZADD', tasks.DUE, 'XX', step.stamp, delayed) end
    local batch = tasks.find_batch(task.id, task.key)
    if batch then
      tasks.cancel(step, batch, request.terminate)
    elseif task.batch then
      require('cancelling').cancel_call(step, task.batch, task.index, request.terminate)
    end
  end
  redis.call('ZREMRANGEBYSCORE', tasks.REVOKED, '-inf', hashes.digits(step.now - request.retention))
  redis.call('ZREMRANGEBYRANK', tasks.REVOKED, 0, -1 - request.most)
  return {replicas = require('server').replicas_to_confirm(step)}
end)
