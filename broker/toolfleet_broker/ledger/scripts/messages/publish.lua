#!lua flags=allow-oom
-- Publishes the Celery messages of a batch's follow-up, once however often the follow-up runs.
-- In:  batch, followup (its id), db (of the messages' broker), own_db, messages (each with its list and text),
--      chord (if its body is among them).
-- Out: replicas.
local steps = require('steps')
local batches = require('batches')
local databases = require('databases')

local function publish(step, request)
  local hash, mark = batches.key(request.batch), 'sent:' .. request.followup
  if redis.call('EXISTS', hash) == 0 or redis.call('HEXISTS', hash, mark) == 1 then return end
  databases.within(request.db, request.own_db, function()
    for _, message in ipairs(request.messages) do redis.call('LPUSH', message.list, steps.text(message.text)) end
  end)
  if request.chord then require('chords').remove(request.chord) end
  redis.call('HSET', hash, mark, step.stamp)
end

return steps.write(function(step, request)
  publish(step, request)
  return {replicas = require('server').replicas_to_confirm(step)}
end)
