--include lanes
-- Fleet-wide limits. A bucket is "<concurrency> <rate> <period ms> <identity digest | *> <tool>" to the
-- scripts, and is counted under its last two parts, so that a changed limit keeps its count.
local function bucket_name(bucket)
  return string.match(bucket, '^%d+ %d+ %d+ (.*)$')
end

-- How many more calls may start, and, if the rate forbids any, when the next may.
local function capacity(bucket)
  local most, rate, period, name = string.match(bucket, '^(%d+) (%d+) (%d+) (.*)$')
  local free, at = math.huge, nil
  if most ~= '0' then free = tonumber(most) - tonumber(call('HGET', P .. 'busy', name) or 0) end
  if rate ~= '0' then
    local starts = P .. 'starts:' .. name
    call('ZREMRANGEBYSCORE', starts, '-inf', now - tonumber(period))
    local left = tonumber(rate) - call('ZCARD', starts)
    if left <= 0 then at = tonumber(call('ZRANGE', starts, 0, 0, 'WITHSCORES')[2]) + tonumber(period) end
    free = math.min(free, left)
  end
  return math.max(free, 0), at
end

local function occupy(bucket, seq, refs)
  local _, rate, period, name = string.match(bucket, '^(%d+) (%d+) (%d+) (.*)$')
  count(P .. 'busy', name, #refs)
  if rate ~= '0' then
    for _, ref in ipairs(refs) do call('ZADD', P .. 'starts:' .. name, now, ref .. ' ' .. seq) end
    call('PEXPIRE', P .. 'starts:' .. name, period)
  end
end

-- Throttled entries wait apart from their lane, so that they hold up no other identity.
local function throttle(bucket, lane, entry)
  call('ZADD', P .. 'throttled:' .. bucket_name(bucket), '0', entry .. ' ' .. string.sub(lane, 1, 1))
end

local function unthrottle(bucket)
  local name = bucket_name(bucket)
  local waiting, timer = P .. 'throttled:' .. name, 'unthrottle ' .. bucket
  if call('EXISTS', waiting) == 1 then
    local free, at = capacity(bucket)
    local released = free > 0 and call('ZPOPMIN', waiting, math.min(free, 64)) or {}
    for i = 1, #released, 2 do
      add_entry(string.sub(released[i], -1) .. string.match(name, ' (.*)$'), string.sub(released[i], 1, -3))
    end
    -- Released entries may turn out to be cancelled and start nothing, so look again.
    if #released > 0 then at = now + 250 end
    if at and call('EXISTS', waiting) == 1 then return call('ZADD', TIMERS, at, timer) end
  end
  call('ZREM', TIMERS, timer)
end

-- A call whose body never began gives its place in the rate back.
local function vacate(bucket, seq, ref, ran)
  local name = bucket_name(bucket)
  count(P .. 'busy', name, -1)
  if not ran then call('ZREM', P .. 'starts:' .. name, ref .. ' ' .. seq) end
  unthrottle(bucket)
end
