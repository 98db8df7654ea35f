#!lua flags=allow-oom
-- Retires workers, and lists a page of the calls that a retired one held.
-- In: a worker that is leaving or '', and a time or '': leases that ran out before it are ended.
--   The caller gives the time, because a request that sat out a stall of Redis must not end every lease.
-- Out: nil, or {now, token, {batch, index, hold, state, progress, retries, catalog entry} for each call}.
--include members
if ARGV[2] ~= '' then retire(ARGV[2]) end
if ARGV[3] ~= '' then
  for _, token in ipairs(call('ZRANGEBYSCORE', WORKERS, '-inf', ARGV[3], 'LIMIT', 0, 50)) do retire(token) end
end
while true do
  local token = call('SRANDMEMBER', P .. 'dead')
  if not token then return nil end
  local held, calls = P .. 'held:' .. token, {}
  for _, ref in ipairs(call('HRANDFIELD', held, 200) or {}) do
    local hold, id, index = call('HGET', held, ref), string.match(ref, '^(%S+) (%d+)$')
    local state, progress, retries = unpack(call('HMGET', BATCH .. id, 's' .. index, 'p' .. index, 'retries'))
    local tool = string.match(hold, '\t.([^\t]*)')
    calls[#calls + 1] = {id, index, hold, state, progress, retries, call('HGET', P .. 'catalog', tool)}
  end
  if #calls > 0 then return {now, token, calls} end
  call('SREM', P .. 'dead', token)
end
