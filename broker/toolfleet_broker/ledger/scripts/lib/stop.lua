--include approvals
-- Cancels a batch. The mark `stop` takes effect at once: nothing more is claimed, approved or reported.
-- The calls then settle a page at a time, so that a large batch never holds Redis.
-- One script spends at most MOST_EFFORT on pages and timers. Settling a queued call costs 1.
local MOST_EFFORT, effort = 200, 0

local function notify(token, notice)
  if call('ZSCORE', WORKERS, token) then call('RPUSH', P .. 'notices:' .. token, notice) end
end

local function stop_children(children)
  for _, child in ipairs(words(children)) do call('ZADD', TIMERS, now, 'orphan ' .. child) end
end

local function cancel_call(id, index, reason, state, progress)
  local phase, detail = string.match(state or '', '^(%S+) (.*)$')
  if phase == 'running' or phase == 'claimed' then notify(detail, 'stop ' .. id .. ' ' .. index) end
  if phase == 'retrying' then call('ZREM', TIMERS, 'retry ' .. id .. ' ' .. index) end
  if phase == 'awaiting_approval' and call('HGET', APPROVAL .. detail, 'status') == 'pending' then
    close_approval(detail, 'cancelled', '', reason)
    effort = effort + 2
  end
  local attempts, rest = string.match(progress or '[0]', '^%[(%d+)(.*)$')
  attempts = tonumber(attempts) + (phase == 'running' and 1 or 0)
  local effect = attempts > 0 and 'The tool may have run.' or 'The tool did not run.'
  return record(index, 'cancelled', 'Error: the call was cancelled: ' .. reason .. '. ' .. effect,
    '[' .. attempts .. rest)
end

-- Returns whether calls remain to be settled.
local function sweep(id)
  local key, ledger = BATCH .. id, ledger_of(id)
  if not ledger[1] then return false end
  local n, index, records = tonumber(ledger[1]), tonumber(call('HGET', key, 'swept') or 0), {}
  while index < n and effort < MOST_EFFORT do
    local state, progress, children = unpack(call('HMGET', key, 's' .. index, 'p' .. index, 'k' .. index))
    stop_children(children)
    if call('HDEL', key, 'c' .. index) == 1 then
      call('HDEL', key, 's' .. index, 'p' .. index, 'g' .. index, 'q' .. index)
      records[#records + 1] = cancel_call(id, index, ledger[2], state, progress)
    end
    index, effort = index + 1, effort + 1
  end
  call('HSET', key, 'swept', index)
  if #records > 0 then settle(id, ledger, #records, table.concat(records, ',')) end
  local more = index < n
  if more then call('ZADD', TIMERS, now, 'sweep ' .. id) else call('ZREM', TIMERS, 'sweep ' .. id) end
  return more
end

-- Entries that no worker has touched leave their lanes now. The others are dropped when reached.
local function withdraw(id)
  write_entries()
  local turn, lanes = unpack(call('HMGET', BATCH .. id, 'turn', 'lanes'))
  for lane in string.gmatch(lanes or '', '[^\n]+') do
    for _, entry in ipairs(call('ZRANGEBYLEX', LANE .. lane, '[' .. turn, '(' .. turn .. '!')) do
      local _, _, owner, _, left = string.match(entry, ENTRY)
      if owner == id then
        call('ZREM', LANE .. lane, entry)
        change_depth(lane, -tonumber(left))
      end
    end
  end
end

local function stop(id, reason)
  local ledger = ledger_of(id)
  if not ledger[1] or ledger[1] == ledger[3] then return false end
  if call('HSETNX', BATCH .. id, 'stop', reason) == 1 then withdraw(id) end
  return sweep(id)
end

local function stop_at_deadline(id)
  return stop(id, "the batch's deadline passed")
end
