#!lua flags=allow-oom
-- Applies reports in a retired worker's name. Two workers may do so at once; the fence lets one through.
-- In: its token, the reports as JSON, then their texts.
--include reports
apply_reports(ARGV[2], cjson.decode(ARGV[3]), 4)
fire_timers()
return done(1)
