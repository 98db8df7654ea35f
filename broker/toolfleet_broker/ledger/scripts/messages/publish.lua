#!lua flags=allow-oom
-- Publishes the Celery messages of a batch's follow-up, once however often the follow-up runs.
-- In:  batch, followup (its id), db (of the messages' broker), own_db, messages (each with its list and text).
-- Out: nothing.
local steps = require('steps')
local batches = require('batches')

return steps.write(function(step, request)
  local hash, mark = batches.key(request.batch), 'sent:' .. request.followup
  if redis.call('EXISTS', hash) == 0 or redis.call('HEXISTS', hash, mark) == 1 then return end
  if request.db ~= request.own_db then redis.call('SELECT', request.db) end
  for _, message in ipairs(request.messages) do redis.call('LPUSH', message.list, steps.text(message.text)) end
  if request.db ~= request.own_db then redis.call('SELECT', request.own_db) end
  redis.call('HSET', hash, mark, step.stamp)
end)
