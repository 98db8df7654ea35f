-- A group shares the events among its consumers. It has a place in the stream, and each consumer holds at
-- most one event, as {id, missed, till}: until it has finished with it, or its lease runs out at `till`.
local steps = require('steps')
local hashes = require('hashes')

local event_groups = {}

local PLACES, HELD = steps.PREFIX .. 'event-groups', steps.PREFIX .. 'event-group:'

-- The id of the last event that the group has given out or passed over. Nil for a new group.
function event_groups.place(group)
  local place = redis.call('HGET', PLACES, group)
  return place and tonumber(place) or nil
end

function event_groups.set_place(group, id)
  redis.call('HSET', PLACES, group, hashes.digits(id))
end

function event_groups.held(consumer)
  local held = redis.call('HGET', HELD .. consumer.group, consumer.name)
  return held and cjson.decode(held) or nil
end

function event_groups.hold(step, consumer, held)
  held.till = step.now + consumer.lease
  redis.call('HSET', HELD .. consumer.group, consumer.name, cjson.encode(held))
end

function event_groups.release(consumer)
  redis.call('HDEL', HELD .. consumer.group, consumer.name)
end

-- Takes an event away from a consumer that has stopped or died, if there is one.
function event_groups.take_abandoned(step, group)
  for name, encoded in pairs(hashes.all(HELD .. group)) do
    local held = cjson.decode(encoded)
    if held.till <= step.now then
      event_groups.release({group = group, name = name})
      return held
    end
  end
end

return event_groups
