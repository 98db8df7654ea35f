-- Takes cancelled calls out of their entries (see lib/lanes.lua), so that a paused or limited tool's depth stays
-- true. Nothing records where an entry is, so it is looked for: from the batch's turn on, in the tool's lanes and
-- among its throttled entries. One that is missed does no harm, and is dropped when it is reached.
local hashes = require('hashes')
local lanes = require('lanes')
local limits = require('limits')
local pauses = require('pauses')
local waiting = require('waiting')

local withdrawing = {}

local PAGE, ENTRIES_AN_EFFORT = 500, 10

local function remove_index(part, index)
  for position, other in ipairs(part.indexes) do
    if other == index then return table.remove(part.indexes, position) end
  end
end

-- The entry lists its first calls itself, and the batch's `next:` fields the rest. Returns whether it had the call.
local function remove_from_entry(batch, entry, index)
  local part, field, before, before_field = entry, nil, nil, nil
  while not remove_index(part, index) do
    if not part.next then return false end
    before, before_field, field = part, field, 'next:' .. part.next
    part = cjson.decode(redis.call('HGET', batch.hash, field))
  end
  if #part.indexes == 0 and part.next then
    local following = cjson.decode(redis.call('HGET', batch.hash, 'next:' .. part.next))
    redis.call('HDEL', batch.hash, 'next:' .. part.next)
    part.indexes, part.next = following.indexes, following.next
  elseif #part.indexes == 0 and field then
    redis.call('HDEL', batch.hash, field)
    part, field = before, before_field
    part.next = nil
  end
  if field then redis.call('HSET', batch.hash, field, cjson.encode(part)) end
  entry.left = entry.left - 1
  return true
end

local function throttled_entries(bucket, turn)
  local flat = redis.call('ZRANGEBYSCORE', limits.throttled_key(bucket), turn, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
  local found = {}
  for position = 1, #flat, 2 do
    found[#found + 1] = {bucket = bucket, turn = tonumber(flat[position + 1]), encoded = flat[position]}
  end
  return found
end

-- Takes the entry away, and puts back what `change` leaves of it, if that returns true.
local function rewrite(step, batch, queued, change)
  local throttled = queued.bucket and cjson.decode(queued.encoded)
  local lane, entry = (throttled or queued).lane, cjson.decode(throttled and throttled.entry or queued.encoded)
  local before = entry.left
  if entry.batch ~= batch.id or not change(entry) then return false end
  lanes.count(step, lane, entry.left - before)
  local rest = entry.left > 0 and {lane = lane, turn = queued.turn, encoded = cjson.encode(entry)}
  if throttled then
    local key = limits.throttled_key(queued.bucket)
    redis.call('ZREM', key, queued.encoded)
    if rest then limits.throttle(queued.bucket, rest) end
    waiting.note_throttled(select(2, lanes.split(lane)), key)
    limits.unthrottle(step, queued.bucket)
  else
    lanes.remove(step, lane, {queued.encoded})
    if rest then lanes.put_back(step, lane, rest.turn, rest.encoded) end
  end
  return true
end

-- Offers `change` each of the batch's entries in a page from `turn` on. Returns whether it changed any, and
-- the turn of the next page if there is one.
local function change_page(step, batch, tool, turn, change)
  local changed, next_turn = false, nil
  local function look_at(page)
    for _, queued in ipairs(page) do
      if string.find(queued.encoded, batch.id, 1, true) and rewrite(step, batch, queued, change) then changed = true end
    end
    if #page == PAGE then next_turn = math.min(next_turn or math.huge, page[PAGE].turn) end
    step.effort = step.effort - #page / ENTRIES_AN_EFFORT
  end
  -- Throttled entries come first, since a change there can release others into the lanes.
  look_at(throttled_entries(limits.bucket({}, tool), turn))
  look_at(throttled_entries(limits.bucket({per_identity = true}, tool, batch.identity), turn))
  lanes.write(step)
  for _, kind in ipairs({'call', 'suspect'}) do look_at(lanes.entries(lanes.name(kind, tool), turn, '+inf', PAGE)) end
  return changed, next_turn and hashes.digits(next_turn)
end

-- Returns the turn to go on from, or nil if the call was found or no entries are left.
function withdrawing.withdraw_call(step, batch, index, tool, turn)
  local found, next_turn = change_page(step, batch, tool, turn, function(entry)
    return remove_from_entry(batch, entry, index)
  end)
  return not found and next_turn or nil
end

-- For a cancelled batch. It looks at one page, and only where its entries might not be reached for long.
function withdrawing.withdraw_batch(step, batch, lane)
  local tool = select(2, lanes.split(lane))
  if not (pauses.stops(lane) or waiting.throttled_since(tool)) then return end
  change_page(step, batch, tool, hashes.digits(batch.turn), function(entry)
    entry.left = 0
    return true
  end)
end

return withdrawing
