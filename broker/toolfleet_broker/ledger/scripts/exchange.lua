#!lua flags=allow-oom
-- A worker's one round trip: report on the calls it holds, fire due timers, claim the next slice.
-- In: the request as JSON, then the reports' texts.
-- Out: 'fenced', or {now, claims, calls that may begin, notices, could take more, ms to the next timer}.
--include reports
--include claim
--include members
local request = cjson.decode(ARGV[2])
local token, seq = request.token, tonumber(request.seq)
local worker, held = P .. 'worker:' .. token, P .. 'held:' .. token
local last, told = unpack(call('HMGET', worker, 'seq', 'told'))
if not last then return 'fenced' end
-- A request that the worker gave up on can still arrive, after its successor.
if tonumber(last) >= seq then return 'stale' end
-- Redis has lost writes that it confirmed, as a failover can, so the two disagree on what the worker holds.
if tonumber(last) < request.heard then
  retire(token)
  return 'fenced'
end
own_group = request.group

local notices = {}
if tonumber(last) ~= request.heard then
  -- A reply was lost, so the calls that it claimed never started.
  local holds, unheard = call('HGETALL', held), {}
  for i = 1, #holds, 2 do
    local claim = string.match(holds[i + 1], '^%d+')
    if tonumber(claim) > request.heard then
      local id, index = string.match(holds[i], '^(%S+) (%d+)$')
      unheard[#unheard + 1] = {'release', id, claim, {index}, 0, {}}
    end
  end
  apply_reports(token, unheard, 0)
  if told ~= '' then notices[1] = told end
end

local may_begin = apply_reports(token, request.reports, 3)
local next_timer = fire_timers()
local claims, more, rest = claim_slice(request)

if request.message then
  -- The slice is taken. What is left goes to the next worker, until each has been asked once.
  local open = P .. 'open:' .. own_group
  local hops = tonumber(call('GETDEL', open) or 0) + 1
  if #claims > 0 then hops = 1 end
  if rest and hops < tonumber(call('HGET', P .. 'groups', own_group)) then open_slice(own_group, hops) end
end

for _, notice in ipairs(call('LPOP', P .. 'notices:' .. token, '1000') or {}) do notices[#notices + 1] = notice end
told = table.concat(notices, '\n')
call('HSET', worker, 'seq', request.seq, 'told', told)
return done({now, claims, may_begin, told, (more or #notices >= 1000) and 1 or 0, next_timer})
