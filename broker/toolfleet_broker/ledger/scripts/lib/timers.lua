--include stop
--include limits
-- Everything that waits for a time waits here. Workers and waiting clients alike fire what is due.

-- Celery lets a chord's keys expire. Those of a chord that waits for this batch must not.
local function keep_chord_alive(id)
  local alive = call('HGET', BATCH .. id, 'alive')
  if not alive then return end
  alive = cjson.decode(alive)
  if alive.db ~= alive.own_db then call('SELECT', alive.db) end
  for _, key in ipairs(alive.keys) do call('PERSIST', key) end
  if alive.db ~= alive.own_db then call('SELECT', alive.own_db) end
  call('ZADD', TIMERS, now + alive.every, 'alive ' .. id)
end

local function retry(ref)
  local id, index = string.match(ref, '^(%S+) (%d+)$')
  local lane = string.match(call('HGET', BATCH .. id, 's' .. index) or '', '^retrying (.*)$')
  if lane then requeue(lane, id, index) end
end

local function fire(kind, subject)
  if kind == 'retry' then retry(subject)
  elseif kind == 'unthrottle' then unthrottle(subject)
  elseif kind == 'forget' then forget_approval(subject)
  elseif kind == 'alive' then keep_chord_alive(subject)
  elseif kind == 'deadline' then stop_at_deadline(subject)
  elseif kind == 'orphan' then stop(subject, 'the call that submitted it was stopped')
  elseif kind == 'sweep' then sweep(subject)
  elseif kind == 'expire' and call('HGET', APPROVAL .. subject, 'status') == 'pending' then
    expire_approval(subject)
    effort = effort + 2
  end
  effort = effort + 2
end

-- Returns the ms until the next timer, or -1 if there is none.
local function fire_timers()
  while true do
    local first = call('ZRANGE', TIMERS, '0', '0', 'WITHSCORES')
    if #first == 0 then return -1 end
    local wait = tonumber(first[2]) - now
    if wait > 0 or effort >= MOST_EFFORT then return math.max(wait, 0) end
    call('ZREM', TIMERS, first[1])
    fire(string.match(first[1], '^(%S+) (.*)$'))
  end
end
