#!lua flags=allow-oom
-- The fleet as it is now.
-- Out: {now, {token, group, description, since, calls held} for each live worker, {group, its tools},
--   catalog, {lane, depth, first entry} for each lane, pending approvals}.
--include base
local workers, groups, seen, lanes = {}, {}, {}, {}
for _, token in ipairs(call('ZRANGEBYSCORE', WORKERS, now, '+inf')) do
  local group, info, since = unpack(call('HMGET', P .. 'worker:' .. token, 'group', 'info', 'since'))
  if group then
    workers[#workers + 1] = {token, group, info, since, call('HLEN', P .. 'held:' .. token)}
    if not seen[group] then groups[#groups + 1] = {group, call('HKEYS', P .. 'group:' .. group)} end
    seen[group] = true
  end
end
local depths = call('HGETALL', P .. 'depth')
for i = 1, #depths, 2 do
  if depths[i] ~= '*' then
    lanes[#lanes + 1] = {depths[i], depths[i + 1], call('ZRANGE', P .. 'lane:' .. depths[i], 0, 0)[1] or ''}
  end
end
return {now, workers, groups, call('HGETALL', P .. 'catalog'), lanes, call('ZCARD', P .. 'pending')}
