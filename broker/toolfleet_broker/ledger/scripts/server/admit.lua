#!lua flags=allow-oom
-- Says whether a client may send a large request now. Those that don't fit together take turns, in order.
-- In:  ticket (the client's id), room (the bytes that it takes in Redis), and a `Ceiling` of admission.py.
-- Out: share       the room that any client may take without asking; absent if Redis names no `maxmemory`
--      has_ticket  the client has a place in the line, and removes it after its request
--      ahead       the room of the requests that it must still wait for
-- Or an OOM error, if Redis is past the ceiling.
local steps = require('steps')
local hashes = require('hashes')
local info = require('info')

local TICKETS = steps.PREFIX .. 'admission'
-- The requests with a ticket may take this much of `maxmemory` together, and so may those without.
local BUDGET = 1 / 8
-- A client that has not asked for so long has died, or lost its connection.
local LAPSE_MS = 2000

-- Takes or renews the client's ticket. Returns the room of the tickets before it.
local function stand_in_line(step, request)
  local others, last, place = {}, 0, nil
  for id, encoded in pairs(hashes.all(TICKETS)) do
    local ticket = cjson.decode(encoded)
    if step.now - ticket.asked > LAPSE_MS then
      redis.call('HDEL', TICKETS, id)
    elseif id == request.ticket then
      place = ticket.place
    else
      others[#others + 1], last = ticket, math.max(last, ticket.place)
    end
  end
  place = place or last + 1
  redis.call('HSET', TICKETS, request.ticket, cjson.encode({place = place, room = request.room, asked = step.now}))
  local ahead = 0
  for _, ticket in ipairs(others) do
    if ticket.place < place then ahead = ahead + ticket.room end
  end
  return ahead
end

return steps.write(function(step, request)
  local memory, ceiling = info.section('memory'), request.ceiling
  local most = info.number(memory, 'maxmemory')
  if most == 0 then return {} end
  local budget = most * BUDGET
  local share = math.floor(budget / math.max(1, info.number(info.section('clients'), 'connected_clients')))
  if request.room <= share then return {share = share} end

  local ahead = stand_in_line(step, request)
  if ahead > 0 and ahead + request.room > budget then return {share = share, ahead = ahead} end
  local used = info.number(memory, 'used_memory') - info.number(memory, 'mem_not_counted_for_evict')
  if ceiling.times and used + ahead + (ceiling.with_request and request.room or 0) > ceiling.times * most then
    redis.call('HDEL', TICKETS, request.ticket)
    error(redis.error_reply('OOM Redis has no room for this request'))
  end
  return {share = share, has_ticket = true}
end)
