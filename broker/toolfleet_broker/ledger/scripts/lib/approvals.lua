--include chord
local APPROVAL, REQUESTS, DECIDERS = P .. 'approval:', P .. 'approvals', 'deciders'

-- Moves a pending approval to the history. Returns its batch, index and lane.
local function close_approval(id, status, by, reason)
  local key = APPROVAL .. id
  local batch, index, lane, order, keep = unpack(call('HMGET', key, 'batch', 'index', 'lane', 'order', 'keep'))
  local tool, turn = string.sub(lane, 2), call('INCR', P .. 'approval-turn')
  call('HSET', key, 'status', status, 'by', by, 'reason', reason, 'decided', now, 'closed', turn)
  for _, suffix in ipairs({'', ':' .. tool}) do
    call('ZREM', P .. 'pending' .. suffix, id)
    call('ZADD', P .. 'history' .. suffix, turn, id)
  end
  call('XACK', REQUESTS, DECIDERS, order .. '-0')
  call('ZREM', TIMERS, 'expire ' .. id)
  call('ZADD', TIMERS, now + tonumber(keep), 'forget ' .. id)
  call('PUBLISH', P .. 'approvals', 'closed')
  return batch, index, lane
end

local function refuse_approval(id, status, by, reason)
  local batch, index = close_approval(id, status, by, reason)
  local ledger = ledger_of(batch)
  if not ledger[1] or ledger[2] then return end
  local progress = call('HGET', BATCH .. batch, 'p' .. index)
  call('HDEL', BATCH .. batch, 'c' .. index, 's' .. index, 'p' .. index, 'g' .. index)
  local content = 'The call was not approved: ' .. (reason ~= '' and reason or 'no reason was given.')
  settle(batch, ledger, 1, record(index, 'denied', content, progress))
end

local function expire_approval(id)
  refuse_approval(id, 'expired', '', 'the request expired before anyone decided.')
end

local function forget_approval(id)
  local lane, order = unpack(call('HMGET', APPROVAL .. id, 'lane', 'order'))
  if not lane then return end
  call('DEL', APPROVAL .. id)
  call('ZREM', P .. 'history', id)
  call('ZREM', P .. 'history:' .. string.sub(lane, 2), id)
  call('XDEL', REQUESTS, order .. '-0')
end

local function read_approval(id)
  return {id, unpack(call('HMGET', APPROVAL .. id, 'status', 'batch', 'index', 'lane', 'request', 'arguments',
    'requested', 'expires', 'order', 'closed', 'by', 'reason', 'decided', 'edited'))}
end
