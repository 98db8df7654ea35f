#!lua flags=allow-oom
-- Gives a consumer its next event: one that it has not finished, one that another left, or a new one.
-- In:  consumer (a `Consumer` of events.py), types (optional: a set), finished (the event that it is done with).
-- Out: event, if there is one. Else the group's place, and `more` if the stream goes on past that.
local steps = require('steps')
local event_groups = require('event_groups')
local events = require('events')

local PAGE = 100

local function find_new(request)
  local group = request.consumer.group
  local place = event_groups.place(group)
  local entries = redis.call('XRANGE', events.STREAM, events.stream_id((place or 0) + 1), '+', 'COUNT',
    request.types and PAGE or 1)
  local found
  for _, entry in ipairs(entries) do
    local event = events.describe(entry)
    if place and event.id > place + 1 then
      found = {id = event.id - 1, missed = event.id - 1 - place}
    elseif not request.types or request.types[event.type] then
      found = {id = event.id}
    end
    place = found and found.id or event.id
    if found then break end
  end
  event_groups.set_place(group, place or 0)
  return found, {place = place or 0, more = #entries == PAGE}
end

local function describe(step, held)
  local stream_id = events.stream_id(held.id)
  local entry = redis.call('XRANGE', events.STREAM, stream_id, stream_id)[1]
  if entry then return events.describe(entry) end
  return {id = held.id, type = 'events.missed', at = step.now / 1000, count = held.missed or 1}
end

return steps.write(function(step, request)
  local consumer = request.consumer
  local held, otherwise = event_groups.held(consumer), nil
  if held and held.id == request.finished then
    event_groups.release(consumer)
    held = nil
  end
  held = held or event_groups.take_abandoned(step, consumer.group)
  if not held then held, otherwise = find_new(request) end
  if not held then return otherwise end
  event_groups.hold(step, consumer, held)
  return {event = describe(step, held)}
end)
