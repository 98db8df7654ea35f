#!lua flags=allow-oom
-- Cancels a batch, a page at a time. In: batch. Out: nil if there is none, 1 if calls remain, else 0.
--include timers
if call('EXISTS', BATCH .. ARGV[2]) == 0 then return nil end
local more = stop(ARGV[2], 'the batch was cancelled')
fire_timers()
return done(more and 1 or 0)
