--include base
-- Ends a worker's membership. From here on its exchanges are refused, and any worker may recover its calls.
local function retire(token)
  if call('ZREM', WORKERS, token) == 0 then return end
  local group = call('HGET', P .. 'worker:' .. token, 'group')
  call('DEL', P .. 'worker:' .. token, P .. 'notices:' .. token)
  if call('EXISTS', P .. 'held:' .. token) == 1 then call('SADD', P .. 'dead', token) end
  if group and count(P .. 'groups', group, -1) <= 0 then
    call('DEL', group, P .. 'group:' .. group, P .. 'open:' .. group)
  end
end
