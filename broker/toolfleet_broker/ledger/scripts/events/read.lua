#!lua flags=no-writes
-- Reads a page of the events, for a reader that keeps its own place.
-- In:  after (an event's id; none to read from the oldest that is kept).
-- Out: events. The first is `events.missed` if the stream no longer has what came after that id.
local steps = require('steps')
local events = require('events')

local PAGE = 100

local function entries_after(id)
  return redis.call('XRANGE', events.STREAM, events.stream_id(id + 1), '+', 'COUNT', PAGE)
end

return steps.read(function(step, request)
  local after, page = request.after, {}
  for position, entry in ipairs(entries_after(after or 0)) do page[position] = events.describe(entry) end
  local function missed(id, count)
    return {id = id, type = 'events.missed', at = step.now / 1000, count = count}
  end
  if after and page[1] and page[1].id > after + 1 then
    table.insert(page, 1, missed(page[1].id - 1, page[1].id - 1 - after))
  elseif after and after > 0 and not page[1] and not entries_after(after - 1)[1] then
    -- Redis has lost writes, and is numbering events again from an earlier one.
    local oldest = entries_after(0)[1]
    page[1] = missed(oldest and events.describe(oldest).id - 1 or 0)
  end
  return {events = page}
end)
