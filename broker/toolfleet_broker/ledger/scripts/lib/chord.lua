--include lanes
-- A batch is a chord. Results are appended in chunks; the one that completes the count finishes it.
local INLINE_BYTES, ERRAND_BYTES, pushes, pushed_bytes = 65536, 4096, {}, 0

local function push(watchers, text)
  for client in string.gmatch(watchers, '%S+') do
    local list = pushes[client] or {}
    list[#list + 1] = text
    pushes[client] = list
    pushed_bytes = pushed_bytes + #text
  end
end

finishers[#finishers + 1] = function()
  for client, list in pairs(pushes) do
    call('PUBLISH', P .. 'client:' .. client, '[' .. table.concat(list, ',') .. ']')
  end
end

-- An errand is a batch of one internal call, so it gets leases, retries and recovery like any call.
local function open_errand(id, arguments, holder)
  local key = BATCH .. id
  call('HSET', key, 'n', '1', 'meta', '{}', 'keep', '0', 'created', NOW, 'c0', '[0,"",' .. arguments .. ']')
  if holder then
    call('HSET', key, 'holder', holder)
    call('HINCRBY', BATCH .. holder, 'holds', 1)
    call('PERSIST', BATCH .. holder)
  end
  enqueue('e', next_turn(0), id, 'f', 1, '- 0')
end

-- A small batch's results go with the errand, which saves it a round trip.
local function follow_up(id, name)
  local key, whole = BATCH .. id, ''
  local spec, chunks, size, created = unpack(call('HMGET', key, 'f:' .. name, 'chunks', 'size', 'created'))
  if chunks == '1' and size + call('HSTRLEN', key, 'meta') + call('HSTRLEN', key, 'heads') <= ERRAND_BYTES then
    local heads, options, chunk = unpack(call('HMGET', key, 'heads', 'meta', 'o1'))
    whole = '"whole":[{"calls":' .. heads .. ',"options":' .. options .. ',"created":' .. created .. '},[' .. chunk .. ']],'
  end
  open_errand(id .. '-' .. name, '{"batch":"' .. id .. '",' .. whole .. string.sub(spec, 2), id)
end

local function retain(id, keep, alias)
  call('PEXPIRE', BATCH .. id, keep)
  if alias then call('PEXPIRE', P .. 'key:' .. alias, keep) end
end

local function ledger_of(id)
  return call('HMGET', BATCH .. id, 'n', 'stop', 'done', 'chunks', 'size', 'watch', 'stream', 'keep',
    'alias', 'deadline', 'follow', 'holder')
end

local function finish(id, ledger)
  local keep, alias, deadline, follow, holder = unpack(ledger, 8, 12)
  if deadline then call('ZREM', TIMERS, 'deadline ' .. id) end
  if follow then
    for _, name in ipairs(words(follow)) do follow_up(id, name) end
  else
    retain(id, keep, alias)
  end
  if holder and count(BATCH .. holder, 'holds', -1) == 0 then
    retain(holder, unpack(call('HMGET', BATCH .. holder, 'keep', 'alias')))
    call('ZREM', TIMERS, 'alive ' .. holder)
  end
end

-- Settles `calls` calls. `chunk` is their records joined by commas; `ledger` is from ledger_of.
local function settle(id, ledger, calls, chunk)
  local key = BATCH .. id
  local settled, chunks = tonumber(ledger[3] or 0) + calls, tonumber(ledger[4] or 0) + 1
  local size, watchers = tonumber(ledger[5] or 0) + #chunk, ledger[6]
  call('HSET', key, 'done', digits(settled), 'chunks', digits(chunks), 'size', digits(size),
    'o' .. digits(chunks), chunk)
  if settled < tonumber(ledger[1]) then
    if ledger[7] then push(ledger[7], '["' .. id .. '"]') end
    return
  end
  if watchers and size <= INLINE_BYTES and pushed_bytes <= 16 * INLINE_BYTES then
    if chunks > 1 then
      local fields = {}
      for i = 1, chunks do fields[i] = 'o' .. digits(i) end
      chunk = table.concat(call('HMGET', key, unpack(fields)), ',')
    end
    push(watchers, '["' .. id .. '",[' .. chunk .. ']]')
  elseif watchers then
    push(watchers, '["' .. id .. '"]')
  end
  finish(id, ledger)
end

-- The record of a result that the ledger gives by itself.
local function record(index, status, content, progress)
  return '[' .. index .. ',"' .. status .. '",' .. cjson.encode(content) .. ',' .. now .. ','
    .. (progress or '[0]') .. ']'
end
