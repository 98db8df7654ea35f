#!lua flags=allow-oom
-- Runs commands for the one client that is migrating the stored data. See migration/.
-- It stands outside lib/steps.lua, which refuses every format but the present one.
-- In:  migrator (the client's id), acquire (to take the lock if it is free), lock (ms), commands. Besides
--      Redis's own, the command `MOVEFIELD key from to` renames a field of a hash, if it is there.
-- Out: nil if this client does not have the lock. Else a reply to each command that was run: the script
--      stops early once it has moved many bytes.
local request = cjson.decode(ARGV[1])
local LOCK = string.sub(KEYS[1], 1, -1 - #'format') .. 'migrator'
local MOST_BYTES = 1048576

local function move_field(key, from, to)
  local value = redis.call('HGET', key, from)
  if not value then return 0 end
  redis.call('HSET', key, to, value)
  redis.call('HDEL', key, from)
  return #value
end

local holder = redis.call('GET', LOCK)
if holder ~= request.migrator and (holder or not request.acquire) then return nil end
redis.call('SET', LOCK, request.migrator, 'PX', request.lock)

local replies, moved = {}, 0
for position, command in ipairs(request.commands) do
  if command[1] == 'MOVEFIELD' then
    replies[position] = move_field(unpack(command, 2))
    moved = moved + replies[position]
    if moved >= MOST_BYTES then break end
  else
    replies[position] = redis.call(unpack(command))
  end
end
return replies
