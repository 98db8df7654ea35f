-- What every script starts with. ARGV[1] is the namespace's key prefix. Times are Redis's, in ms.
local P, call = ARGV[1], redis.call
local FORMAT = 1
local stored_format = call('GET', P .. 'format')
if stored_format and tonumber(stored_format) > FORMAT then
  return redis.error_reply('FORMAT ' .. stored_format .. ' ' .. FORMAT)
end
local clock = call('TIME')
-- Lua turns a number into text slowly, so the paths that every call takes use NOW and `digits`.
local NOW = clock[1] .. string.sub('00000' .. clock[2], -6, -4)
local now = tonumber(NOW)
local SMALL = {[0] = '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '10', '11', '12', '13', '14', '15', '16'}
local function digits(n) return SMALL[n] or string.format('%d', n) end
local BATCH, TIMERS, WORKERS = P .. 'batch:', P .. 'timers', P .. 'workers'

-- Work put off to the script's end, so that many transitions share one message.
local finishers = {}
local function done(reply)
  for i = 1, #finishers do finishers[i]() end
  return reply
end

local function mark_format()
  if not stored_format then call('SET', P .. 'format', FORMAT) end
end

local function words(text)
  local list = {}
  for word in string.gmatch(text or '', '[^ ,]+') do list[#list + 1] = word end
  return list
end

-- Lua hashes every byte of a new string, so one large text is not copied.
local function joined(list)
  return list[2] and table.concat(list, ',') or list[1]
end

local function prefixed(prefix, list)
  local names = {}
  for i = 1, #list do names[i] = prefix .. list[i] end
  return names
end

-- Adds a word to a hash field that holds a short list. Returns whether it is new.
local function add_word(key, field, word)
  local old = call('HGET', key, field) or ''
  if string.find(old .. ' ', ' ' .. word .. ' ', 1, true) then return false end
  call('HSET', key, field, old .. ' ' .. word)
  return true
end

-- Keeps counters from leaving a zero behind.
local function count(key, field, by)
  local total = call('HINCRBY', key, field, digits(by))
  if total <= 0 then call('HDEL', key, field) end
  return total
end
