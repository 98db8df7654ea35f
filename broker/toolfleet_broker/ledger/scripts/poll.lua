#!lua flags=allow-oom
-- A waiting client's safety net. It also fires timers, so deadlines hold while no worker is up.
-- In: batch ids. Out: {ms to the next timer, {the batches that are done or gone}}.
--include timers
local next_timer, ended = fire_timers(), {}
for i = 2, #ARGV do
  local n, settled = unpack(call('HMGET', BATCH .. ARGV[i], 'n', 'done'))
  if n == settled then ended[#ended + 1] = ARGV[i] end
end
return done({next_timer, ended})
