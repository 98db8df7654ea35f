#!lua flags=allow-oom
-- Takes Celery messages from the intake queue. Each stays in Redis until its batch is stored, and comes
-- again if that takes too long, so that no crash loses one.
-- In: the queue, ms until a taken message comes again, then for each that was dealt with its number and
--   the time at which to bring it again, or '' if it is done.
-- Out: {now, whether more may wait, {number, message}...}.
--include base
local MESSAGES, DUE, MOST, MOST_BYTES = P .. 'messages', P .. 'messages-due', 100, 1048576
for i = 4, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    call('HDEL', MESSAGES, ARGV[i])
    call('ZREM', DUE, ARGV[i])
  else
    call('ZADD', DUE, 'XX', ARGV[i + 1], ARGV[i])
  end
end

local taken, bytes = {}, 0
local function take(number, message)
  call('ZADD', DUE, now + tonumber(ARGV[3]), number)
  taken[#taken + 1], bytes = {number, message}, bytes + #message
end
if ARGV[3] == '0' then return 0 end

for _, number in ipairs(call('ZRANGEBYSCORE', DUE, '-inf', now, 'LIMIT', 0, MOST)) do
  if bytes < MOST_BYTES then take(number, call('HGET', MESSAGES, number)) end
end
-- kombu keeps a list for each step of priority.
for _, step in ipairs({'', '\6\0223', '\6\0226', '\6\0229'}) do
  while #taken < MOST and bytes < MOST_BYTES do
    local message = call('RPOP', ARGV[2] .. step)
    if not message then break end
    local number = string.format('%d', call('INCR', P .. 'turn'))
    call('HSET', MESSAGES, number, message)
    take(number, message)
  end
end
return {now, (#taken >= MOST or bytes >= MOST_BYTES) and 1 or 0, unpack(taken)}
