#!lua
-- Stores a piece of a large batch until submit adopts it. In: the key, its time to live, then hash fields.
--include base
call('HSET', ARGV[2], unpack(ARGV, 4))
return call('PEXPIRE', ARGV[2], ARGV[3])
