-- What search walks. A listing is a sorted set of batches, not of calls, so that a call pays next to nothing.
--
-- A batch is in `all`, and in `tool:T`, `identity:I` and `session:S`, for as long as it or its failures are
-- kept, and in `unfinished` until it has finished. lib/failures.lua adds listings of its own.
-- Its score, or place, is the time of its submission, with its turn to order those of one millisecond.
local steps = require('steps')

local listings = {}

local LISTING, BATCH = steps.PREFIX .. 'listing:', steps.PREFIX .. 'batch:'
local TOOL_DIGITS = 4

function listings.key(name)
  return LISTING .. name
end

function listings.place(created, turn)
  return created .. string.format('%03d', turn % 1000)
end

local function write(_, changes)
  for name, places in pairs(changes) do
    local added, removed = {}, {}
    for id, place in pairs(places) do
      if place then added[#added + 1], added[#added + 2] = place, id else removed[#removed + 1] = id end
    end
    if #added > 0 then redis.call('ZADD', LISTING .. name, unpack(added)) end
    if #removed > 0 then redis.call('ZREM', LISTING .. name, unpack(removed)) end
  end
end

-- Puts a batch into a listing or, if `place` is false, takes it out.
function listings.set(step, name, id, place)
  local changes = steps.buffer(step, write)
  changes[name] = changes[name] or {}
  changes[name][id] = place
end

-- `labels` are the `Labels` of labels.py. A check has no tools, and is listed only so that it can be erased.
function listings.set_labelled(step, id, labels, place)
  if labels.identity then listings.set(step, 'identity:' .. labels.identity, id, place) end
  if not labels.tools then return end
  listings.set(step, 'all', id, place)
  for _, tool in ipairs(labels.tools) do listings.set(step, 'tool:' .. tool, id, place) end
  if labels.session then listings.set(step, 'session:' .. labels.session, id, place) end
end

function listings.add_batch(step, id, turn, labels)
  local place = listings.place(step.stamp, turn)
  listings.set_labelled(step, id, labels, place)
  if labels.tools then listings.set(step, 'unfinished', id, place) end
end

function listings.finish_batch(step, id)
  listings.set(step, 'unfinished', id, false)
end

-- Call it before the batch's hash goes.
function listings.forget_batch(step, id)
  local tools, identity, session, has_failures =
    unpack(redis.call('HMGET', BATCH .. id, 'tools', 'identity', 'session', 'has_failures'))
  if has_failures then return end
  local labels = {tools = tools and cjson.decode(tools), identity = identity, session = session}
  listings.set_labelled(step, id, labels, false)
end

-- The tool of one call. `tools` is the batch's list of them, and `tool_of` is as labels.py packs it.
function listings.tool_at(tools, tool_of, index)
  if not tool_of then return tools[1] end
  return tools[1 + tonumber(string.sub(tool_of, index * TOOL_DIGITS + 1, (index + 1) * TOOL_DIGITS), 16)]
end

return listings
