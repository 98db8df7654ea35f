#!lua flags=allow-oom
-- Takes Celery messages from the fleet's queue. Each stays in Redis until its batch is stored, and comes
-- again if that takes too long, so that no crash loses one.
-- In:  lists (the queue's keys, in order of priority; none to take nothing), lease,
--      handled (each with its number, and again_at unless it is done).
-- Out: now, messages (each with its number and text), and `more` if others may wait.
local steps = require('steps')
local hashes = require('hashes')
local turns = require('turns')

local MESSAGES, DUE = steps.PREFIX .. 'messages', steps.PREFIX .. 'messages-due'
local MOST, MOST_BYTES = 100, 1048576

local function note_handled(handled)
  if handled.again_at then return redis.call('ZADD', DUE, 'XX', handled.again_at, handled.number) end
  redis.call('HDEL', MESSAGES, handled.number)
  redis.call('ZREM', DUE, handled.number)
end

return steps.write(function(step, request)
  for _, handled in ipairs(request.handled) do note_handled(handled) end
  local messages, bytes = {}, 0
  if #request.lists == 0 then return {now = step.stamp} end

  local function has_room() return #messages < MOST and bytes < MOST_BYTES end
  local function take(number, text)
    redis.call('ZADD', DUE, step.now + request.lease, number)
    messages[#messages + 1], bytes = {number = number, text = steps.attach(step, text)}, bytes + #text
  end

  for _, number in ipairs(redis.call('ZRANGEBYSCORE', DUE, '-inf', step.stamp, 'LIMIT', 0, MOST)) do
    if has_room() then take(number, redis.call('HGET', MESSAGES, number)) end
  end
  for _, list in ipairs(request.lists) do
    while has_room() do
      local text = redis.call('RPOP', list)
      if not text then break end
      local number = hashes.digits(turns.next(step))
      redis.call('HSET', MESSAGES, number, text)
      take(number, text)
    end
  end
  return {now = step.stamp, messages = messages, more = not has_room()}
end)
