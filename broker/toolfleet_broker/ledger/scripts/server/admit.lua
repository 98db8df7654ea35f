#!lua flags=allow-oom
-- Says whether a client may send a large request now. Those that don't fit together take turns, in order.
-- In:  ticket (the client's id), room (the bytes that the request takes in Redis), timeout (for sending it), and a
--      `Ceiling` of admission.py.
-- Out: share       the room that any client may take without asking; absent if Redis names no `maxmemory`
--      has_ticket  the client has a place in the line, and removes it after its request
--      ahead       the room of the requests that it must still wait for
-- Or an OOM error, if Redis is past the ceiling.
local steps = require('steps')
local hashes = require('hashes')
local info = require('info')

local TICKETS = steps.PREFIX .. 'admission'
-- As multiples of `maxmemory`: what Redis stays within, and what all shares add up to.
local BOUND, SHARES = 1.5, 1 / 8
-- A client that waits asks far more often than this, unless it has died or given up.
local WAITING_MS = 1000

-- The client's place, and the room of the tickets before it.
local function find_place(step, own_id)
  local others, last, place = {}, 0, nil
  for id, encoded in pairs(hashes.all(TICKETS)) do
    local ticket = cjson.decode(encoded)
    if math.abs(step.now - ticket.asked) > ticket.lasts then -- After a failover the clock may be behind.
      redis.call('HDEL', TICKETS, id)
    elseif id == own_id then
      place = ticket.place
    else
      others[#others + 1], last = ticket, math.max(last, ticket.place)
    end
  end
  place = place or last + 1
  local ahead = 0
  for _, ticket in ipairs(others) do
    if ticket.place < place then ahead = ahead + ticket.room end
  end
  return place, ahead
end

local function keep_place(step, request, place, lasts)
  local ticket = {place = place, room = request.room, asked = step.now, lasts = lasts}
  redis.call('HSET', TICKETS, request.ticket, cjson.encode(ticket))
end

local function is_past(ceiling, fullness, fullness_after)
  return fullness > (ceiling.refused_past or math.huge)
    or (fullness > (ceiling.must_fit_past or math.huge) and fullness_after > BOUND)
end

return steps.write(function(step, request)
  local memory = info.section('memory')
  local most = info.number(memory, 'maxmemory')
  if most == 0 then return {} end
  local used = info.number(memory, 'used_memory') - info.number(memory, 'mem_not_counted_for_evict')
  local clients = math.max(1, info.number(info.section('clients'), 'connected_clients'))
  local share = used < most and math.floor(most * SHARES / clients) or 0
  if request.room <= share then return {share = share} end

  local place, ahead = find_place(step, request.ticket)
  if ahead > 0 and used + ahead + request.room > most then
    keep_place(step, request, place, WAITING_MS)
    return {share = share, ahead = ahead}
  end
  if is_past(request.ceiling, used / most, (used + request.room) / most) then
    redis.call('HDEL', TICKETS, request.ticket)
    error(redis.error_reply('OOM Redis has no room for this request'))
  end
  keep_place(step, request, place, request.timeout)
  return {share = share, has_ticket = true}
end)
