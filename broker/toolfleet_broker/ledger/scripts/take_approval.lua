#!lua flags=allow-oom
-- Gives a consumer its group's next approval. Entries that a consumer's filter passes over, and those of
-- dead consumers, wait under the stand-in consumer "for:<tool>" until one that wants them comes.
-- In: group, consumer, lease ms, the request's number, the entry it has finished with or '', tools to filter by.
-- Out: an approval, 'more' to be asked again at once, or nil.
--include timers
mark_format()
fire_timers()
local group, consumer, number, wanted = ARGV[2], 'by:' .. ARGV[3], ARGV[5], nil
local consumers, given = P .. 'consumers:' .. group, P .. 'given:' .. group
for i = 7, #ARGV do
  wanted = wanted or {}
  wanted[ARGV[i]] = true
end

if call('SADD', P .. 'consumer-groups', group) == 1 then
  local oldest = call('ZRANGE', P .. 'pending', 0, 0, 'WITHSCORES')[2]
  call('XGROUP', 'CREATE', REQUESTS, group, oldest and (tonumber(oldest) - 1) .. '-0' or '$', 'MKSTREAM')
end
call('ZADD', consumers, now + tonumber(ARGV[4]), consumer)
if ARGV[6] ~= '' and group ~= DECIDERS then call('XACK', REQUESTS, group, ARGV[6] .. '-0') end
local last_number, last_id = string.match(call('HGET', given, consumer) or '', '^(%d+) (%S+)$')
if last_number == number then return done(read_approval(last_id)) end

-- Returns an entry's approval and tool. One that the group has no use for is acknowledged instead.
local function open_entry(entry)
  local found = call('XRANGE', REQUESTS, entry, entry)[1]
  local status = found and call('HGET', APPROVAL .. found[2][2], 'status')
  if status == 'pending' or (status and group ~= DECIDERS) then return found[2][2], found[2][4] end
  call('XACK', REQUESTS, group, entry)
end

local function assign(entry, owner)
  call('XCLAIM', REQUESTS, group, owner, 0, entry, 'JUSTID')
end

local function give(id)
  call('HSET', given, consumer, number .. ' ' .. id)
  return done(read_approval(id))
end

local dead = call('ZRANGEBYSCORE', consumers, '-inf', now, 'LIMIT', 0, 1)[1]
if dead then
  local left = call('XPENDING', REQUESTS, group, '-', '+', 200, dead)
  for _, entry in ipairs(left) do
    local id, tool = open_entry(entry[1])
    if id then assign(entry[1], 'for:' .. tool) end
  end
  if #left < 200 then
    call('XGROUP', 'DELCONSUMER', REQUESTS, group, dead)
    call('ZREM', consumers, dead)
    call('HDEL', given, dead)
  end
  return done('more')
end

local oldest
for _, owner in ipairs(call('XPENDING', REQUESTS, group)[4] or {}) do
  local tool = string.match(owner[1], '^for:(.*)$')
  if tool and (not wanted or wanted[tool]) then
    local order = tonumber(string.match(call('XPENDING', REQUESTS, group, '-', '+', 1, owner[1])[1][1], '^%d+'))
    oldest = math.min(oldest or order, order)
  end
end
if oldest then
  local id = open_entry(oldest .. '-0')
  if not id then return done('more') end
  assign(oldest .. '-0', consumer)
  return give(id)
end

for _ = 1, 200 do
  local read = call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', 1, 'STREAMS', REQUESTS, '>')
  if not read or #read == 0 then return done(nil) end
  local entry = read[1][2][1][1]
  local id, tool = open_entry(entry)
  if id and (not wanted or wanted[tool]) then return give(id) end
  if id then assign(entry, 'for:' .. tool) end
end
return done('more')
