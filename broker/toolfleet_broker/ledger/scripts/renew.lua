#!lua flags=allow-oom
-- In: token, lease ms. Out: now, or nil if the worker was retired.
--include base
if not call('ZSCORE', WORKERS, ARGV[2]) then return nil end
call('ZADD', WORKERS, now + tonumber(ARGV[3]), ARGV[2])
return now
