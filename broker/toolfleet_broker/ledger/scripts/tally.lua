#!lua flags=allow-oom
-- Adds a worker's counts to the totals, and to the current ten-second window. In: field, amount, ...
--include base
local window = P .. 'stats:' .. math.floor(now / 10000)
for i = 2, #ARGV, 2 do
  call('HINCRBY', P .. 'stats', ARGV[i], ARGV[i + 1])
  call('HINCRBY', window, ARGV[i], ARGV[i + 1])
end
return call('PEXPIRE', window, 70000)
