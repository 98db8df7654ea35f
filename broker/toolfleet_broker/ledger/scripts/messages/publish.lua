#!lua flags=allow-oom
-- Publishes the Celery messages of a batch's follow-up, once however often the follow-up runs.
-- In:  batch, followup (its id), db (of the messages' broker), own_db, messages (each with its list and text),
--      chord (if its body is among them).
-- Out: replicas. Or an OOM error, and then nothing was published.
local steps = require('steps')
local batches = require('batches')
local databases = require('databases')
local info = require('info')

local SMALL_BYTES = 8192

local function is_large(messages)
  local bytes = 0
  for _, message in ipairs(messages) do bytes = bytes + #steps.text(message.text) end
  return bytes > SMALL_BYTES
end

local function is_full()
  local memory = info.section('memory')
  local most = info.number(memory, 'maxmemory')
  return most > 0 and info.number(memory, 'used_memory') > most
end

local function has_unread(request)
  return databases.within(request.db, request.own_db, function()
    for _, message in ipairs(request.messages) do
      if redis.call('EXISTS', message.list) == 1 then return true end
    end
  end)
end

local function publish(step, request)
  local hash, mark = batches.key(request.batch), 'sent:' .. request.followup
  if redis.call('EXISTS', hash) == 0 or redis.call('HEXISTS', hash, mark) == 1 then return end
  -- Bodies copy results, and would pile up. But a batch is kept until its body is sent, so they can't all wait.
  if is_large(request.messages) and has_unread(request) and is_full() then
    error(redis.error_reply('OOM Redis is full, and the queue has unread messages'))
  end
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
