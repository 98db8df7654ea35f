#!lua flags=allow-oom
-- In: group, consumer, lease ms. A lease of 0 hands its undecided approvals to the others at once.
--include base
call('ZADD', P .. 'consumers:' .. ARGV[2], now + tonumber(ARGV[4]), 'by:' .. ARGV[3])
if ARGV[4] == '0' then call('PUBLISH', P .. 'approvals', 'released') end
return 1
