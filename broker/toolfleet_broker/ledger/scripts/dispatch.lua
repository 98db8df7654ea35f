#!lua flags=allow-oom
-- Publishes the Celery messages of a batch's follow-up, once however often its errand runs.
-- In: batch, the follow-up's name, its broker's database, this database, then each message's queue and text.
--include base
local key, mark = BATCH .. ARGV[2], 'sent:' .. ARGV[3]
if call('EXISTS', key) == 0 or call('HEXISTS', key, mark) == 1 then return 0 end
if ARGV[4] ~= ARGV[5] then call('SELECT', ARGV[4]) end
for i = 6, #ARGV, 2 do call('LPUSH', ARGV[i], ARGV[i + 1]) end
if ARGV[4] ~= ARGV[5] then call('SELECT', ARGV[5]) end
call('HSET', key, mark, now)
return 1
