#!lua flags=allow-oom
-- Records a decision, unless a decision, an expiry or a cancellation came first. With no decision, only reads.
-- In: approval, 'approved' | 'denied' | '', by, reason; for an edit, its digest, validated arguments and JSON text.
-- Out: nil if there is no such approval, else the approval as it now stands.
--include stop
local id, decision, key = ARGV[2], ARGV[3], APPROVAL .. ARGV[2]
local status, batch, expires = unpack(call('HMGET', key, 'status', 'batch', 'expires'))
if not status then return nil end
if status == 'pending' then
  local n, stopped, deadline = unpack(call('HMGET', BATCH .. batch, 'n', 'stop', 'deadline'))
  if not n or stopped then
    close_approval(id, 'cancelled', '', stopped or 'the batch is gone')
  elseif deadline and tonumber(deadline) <= now then
    close_approval(id, 'cancelled', '', "the batch's deadline passed")
    stop_at_deadline(batch)
  elseif tonumber(expires) <= now then
    expire_approval(id)
  elseif decision == 'denied' then
    refuse_approval(id, decision, ARGV[4], ARGV[5])
  elseif decision == 'approved' then
    local _, index, lane = close_approval(id, decision, ARGV[4], ARGV[5])
    local digest, arguments = unpack(call('HMGET', key, 'digest', 'arguments'))
    local edit = ''
    if ARGV[6] and ARGV[6] ~= digest then
      digest, arguments, edit = ARGV[6], ARGV[7], ',"edit":' .. cjson.encode(ARGV[8])
      call('HSET', key, 'edited', arguments)
    end
    call('HSET', BATCH .. batch, 'g' .. index, '{"digest":"' .. digest .. '","arguments":' .. arguments .. edit .. '}')
    requeue(lane, batch, index)
  end
end
return done(read_approval(id))
