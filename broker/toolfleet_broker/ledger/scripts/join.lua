#!lua flags=allow-oom
-- Gives a worker its lease, and tells the fleet of its tools.
-- In: token, group, lease ms, description; then each tool's name, catalog entry, and rule or '' if not served.
--include base
mark_format()
local token, group = ARGV[2], ARGV[3]
if call('ZADD', WORKERS, now + tonumber(ARGV[4]), token) == 1 then
  call('HSET', P .. 'worker:' .. token, 'group', group, 'info', ARGV[5], 'since', now, 'seq', '0', 'told', '')
  count(P .. 'groups', group, 1)
end
for i = 6, #ARGV, 3 do
  if ARGV[i + 2] ~= '' then
    call('HSET', P .. 'catalog', ARGV[i], ARGV[i + 1])
    call('HSET', P .. 'group:' .. group, ARGV[i], ARGV[i + 2])
  else
    call('HSETNX', P .. 'catalog', ARGV[i], ARGV[i + 1])
  end
end
return 1
