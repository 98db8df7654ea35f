-- Takes one queued call out of its entry (see lib/lanes.lua), so that a paused or limited tool's depth stays
-- true. Nothing records where that entry is, so it is looked for: from the batch's turn on, in the tool's
-- lanes and among its throttled entries.
local hashes = require('hashes')
local lanes = require('lanes')
local limits = require('limits')
local waiting = require('waiting')

local withdrawing = {}

local PAGE = 500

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

local function from_lane(step, batch, index, queued)
  local entry = cjson.decode(queued.encoded)
  if entry.batch ~= batch.id or not remove_from_entry(batch, entry, index) then return false end
  lanes.remove(step, queued.lane, {queued.encoded})
  if entry.left > 0 then lanes.put_back(step, queued.lane, queued.turn, cjson.encode(entry)) end
  lanes.count(step, queued.lane, -1)
  return true
end

local function from_bucket(step, batch, index, queued)
  local throttled = cjson.decode(queued.encoded)
  local entry, key = cjson.decode(throttled.entry), limits.throttled_key(queued.bucket)
  if entry.batch ~= batch.id or not remove_from_entry(batch, entry, index) then return false end
  redis.call('ZREM', key, queued.encoded)
  if entry.left > 0 then
    limits.throttle(queued.bucket, {lane = throttled.lane, turn = queued.turn, encoded = cjson.encode(entry)})
  end
  lanes.count(step, throttled.lane, -1)
  waiting.note_throttled(select(2, lanes.split(throttled.lane)), key)
  limits.unthrottle(step, queued.bucket)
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

-- Looks at a page of entries from `turn` on. Returns the turn to go on from, or nil if the call was there or
-- no entries are left. An entry that moved meanwhile is missed, and its call is dropped when it is reached.
function withdrawing.withdraw(step, batch, index, tool, turn)
  lanes.write(step)
  local go_on_from
  for _, page in ipairs({
    lanes.entries(lanes.name('call', tool), turn, '+inf', PAGE),
    lanes.entries(lanes.name('suspect', tool), turn, '+inf', PAGE),
    throttled_entries(limits.bucket({}, tool), turn),
    throttled_entries(limits.bucket({per_identity = true}, tool, batch.identity), turn),
  }) do
    for _, queued in ipairs(page) do
      local remove = queued.bucket and from_bucket or from_lane
      if string.find(queued.encoded, batch.id, 1, true) and remove(step, batch, index, queued) then return nil end
    end
    if #page == PAGE then go_on_from = math.min(go_on_from or math.huge, page[PAGE].turn) end
  end
  return go_on_from and hashes.digits(go_on_from)
end

return withdrawing
