#!lua flags=allow-oom
-- In: batch, first index, last index. Out: {states, progress} of those calls; a queued call has no state.
--include timers
fire_timers()
local indexes = {}
for index = tonumber(ARGV[3]), tonumber(ARGV[4]) do indexes[#indexes + 1] = index end
local key = BATCH .. ARGV[2]
return done({call('HMGET', key, unpack(prefixed('s', indexes))), call('HMGET', key, unpack(prefixed('p', indexes)))})
