-- Takes a slice of queued calls for a runner, oldest turn first, up to its free slots.
--
-- A claim has:
--   state                'running', or 'claimed' while the runner has yet to ask whether the body may begin
--   runner, exchange     who has it, and the number of the exchange that gave it: the fence
--   since, lane, bucket  when it was given, where it came from, and the limit that it counts in
--   idempotent, retries  the policy that it started under, which decides whether a crash allows another run
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local lanes = require('lanes')
local runners = require('runners')
local serving = require('serving')
local starts = require('starts')

local claims = {}

local MOST_CALLS, MOST_CLAIMS, MOST_BYTES = 448, 128, 1048576
-- With few batches in a slice, producers, Redis and runners each work on a different slice at a time. A backlog
-- keeps them all busy anyway, and then larger slices save exchanges.
local FEW_BATCHES, MANY_BATCHES, WAITING_CALLS_A_BATCH = 8, 64, 32
-- What is left of a large batch goes behind the next few arrivals, so that it does not starve them.
local SMALL_BATCH, TURNS_BEHIND = 8, 16
-- A slice goes on taking from a batch that has more calls left than this, which saves round trips.
local HUGE_BATCH = 1000
local MOST_UNDER_A_LIMIT = 256
-- A follow-up brings along results up to this size, which saves it a round trip.
local SMALL_RESULTS = 4096

-- The entries of one batch share a turn, and are taken in the order of their calls.
local function comes_first(one, other)
  if one.turn ~= other.turn then return one.turn < other.turn end
  return one.first_index < other.first_index
end

local function find_entries(request, slice, open)
  local found, floor = {}, slice.starts.floor
  for _, source in ipairs(open) do
    local rule = source.rule
    -- Under a limit, entries may be set aside rather than taken, so more of them are looked at.
    local most = rule.limit and MOST_UNDER_A_LIMIT
      or math.min(slice.most_batches, serving.room_in_slice(request.free, source))
    local least = floor and not rule.idempotent and (floor == math.huge and '+inf' or floor) or '-inf'
    -- A batch has an entry in each of its tools' lanes, so a slice of them holds more entries than batches.
    local each = math.min(most, math.ceil(math.max(most, MOST_CLAIMS / 2) / #open))
    for _, queued in ipairs(lanes.entries(source.lane, least, '+inf', hashes.digits(each))) do
      local entry = cjson.decode(queued.encoded)
      found[#found + 1] = {
        source = source, lane = source.lane, turn = queued.turn, encoded = queued.encoded, entry = entry,
        first_index = #open > 1 and tonumber(entry.indexes[1]),
      }
    end
  end
  if #open > 1 then table.sort(found, comes_first) end
  return found
end

-- Returns the first `count` calls of an entry, and puts back the rest.
local function split_entry(step, batch, queued, entry, count)
  local indexes = entry.indexes
  lanes.count(step, queued.lane, -count)
  if count == entry.left then return indexes end
  entry.left, entry.indexes = entry.left - count, {unpack(indexes, count + 1)}
  if count == #indexes then
    local field = 'next:' .. entry.next
    local following = cjson.decode(redis.call('HGET', batch.hash, field))
    redis.call('HDEL', batch.hash, field)
    entry.indexes, entry.next = following.indexes, following.next
  end
  local turn = entry.left > SMALL_BATCH and require('turns').next(step) + TURNS_BEHIND or queued.turn
  lanes.put_back(step, queued.lane, turn, cjson.encode(entry))
  return {unpack(indexes, 1, count)}
end

-- All claims of one step on one lane, bucket and state read the same.
local function encode_claim(step, request, slice, taken)
  local source, state = taken.source, taken.asks_to_begin and 'claimed' or 'running'
  local name = state .. (taken.bucket or '') .. source.lane
  local claim = slice.encoded[name] or cjson.encode({
    state = state, runner = request.runner, exchange = request.number, since = step.stamp, lane = source.lane,
    bucket = taken.bucket or nil, idempotent = source.rule.idempotent, retries = source.rule.retries,
  })
  slice.encoded[name] = claim
  return claim
end

local function record_claim(step, request, slice, taken)
  local batch, indexes = taken.batch, taken.indexes
  runners.claim_calls(batch, indexes, encode_claim(step, request, slice, taken), slice.claimed)
  if taken.bucket then
    local names = batches.fields(batch.id .. ':', indexes)
    require('limits').occupy(step, taken.bucket, taken.source.rule.limit, names, request.number)
  end
  serving.take_slots(request.free, taken.source, #indexes)
end

local function describe_parent(step, id)
  local parent = batches.load(id)
  local small = parent and parent.calls <= SMALL_BATCH
    and parent.bytes + redis.call('HSTRLEN', parent.hash, 'options') <= SMALL_RESULTS
  return {id = id, results = small and require('reading').page(step, parent, 0, true) or nil}
end

local function add_calls(step, slice, taken)
  local calls, bytes = slice.calls, slice.bytes
  if taken.entry.has_bulky then
    for _, index in ipairs(taken.indexes) do
      local call, size = steps.text_or_pointer(step, taken.batch.hash, 'call:' .. index)
      calls[#calls + 1], bytes = call, bytes + size
    end
  else
    for _, call in ipairs(batches.values(taken.batch, 'call:', taken.indexes)) do
      calls[#calls + 1], bytes = call, bytes + #call
    end
  end
  slice.bytes = bytes
end

-- Adds the batch's options to the slice, unless the runner has them. Returns true if it did.
local function add_options(request, slice, batch)
  if slice.batches[batch.id] or request.cached[batch.id] then return nil end
  local options = redis.call('HGET', batch.hash, 'options')
  slice.options[#slice.options + 1], slice.bytes = options, slice.bytes + #options
  return true
end

-- Adds a `Claim` of runners.py to the slice.
local function describe_claim(step, request, slice, taken)
  local batch, source, indexes = taken.batch, taken.source, taken.indexes
  local claim = {
    batch = batch.id, kind = source.kind, tool = source.tool, slot = source.slot, count = hashes.digits(#indexes),
    asks_to_begin = taken.asks_to_begin or nil, brings_options = add_options(request, slice, batch),
    in_doubt = taken.in_doubt or nil,
  }
  add_calls(step, slice, taken)
  if taken.entry.resumed then
    local log, grant = unpack(redis.call('HMGET', batch.hash, 'log:' .. indexes[1], 'grant:' .. indexes[1]))
    claim.log, claim.grant = steps.attach(step, log), steps.attach(step, grant)
  end
  if batch.parent then claim.parent = describe_parent(step, batch.parent) end
  slice.claims[#slice.claims + 1] = claim
end

-- Deals with one entry: claims calls of it, sets it aside under its limit, or drops it with its batch.
local function take(step, request, slice, queued, batch, room)
  local entry, source = queued.entry, queued.source
  if not batch or batch.cancelled or batches.is_past_deadline(step, batch) then
    return lanes.count(step, queued.lane, -entry.left)
  end
  local rule, count, bucket = source.rule, math.min(#entry.indexes, room), nil
  if rule.limit then
    local limits = require('limits')
    bucket = limits.bucket(rule.limit, source.tool, batch.identity)
    slice.buckets[bucket] = true
    count = math.min(count, (limits.capacity(step, bucket, rule.limit)))
    if count == 0 then return limits.throttle(bucket, queued) end
  end
  local indexes = split_entry(step, batch, queued, entry, count)
  if batch.has_revoked then indexes = require('cancelling').unrevoked(batch, indexes) end
  if not (rule.idempotent or rule.unique) then indexes = starts.screen(step, slice.starts, batch, indexes) end
  if #indexes == 0 then return end
  local taken = {
    batch = batch, source = source, indexes = indexes, bucket = bucket, entry = entry,
    -- A call that the batch's own approver paused is gated, whatever its tool.
    asks_to_begin = rule.asks_to_begin or (batch.has_paused and not rule.is_internal),
    in_doubt = rule.unique and not rule.idempotent and starts.doubts_any(step, slice.starts, batch, indexes),
  }
  if not (rule.idempotent or taken.asks_to_begin) then starts.note(slice.starts, batch, indexes) end
  record_claim(step, request, slice, taken)
  describe_claim(step, request, slice, taken)
end

local function is_full(slice)
  return #slice.calls >= MOST_CALLS or #slice.claims >= MOST_CLAIMS or slice.bytes >= MOST_BYTES
end

-- Goes once through the oldest entries. Returns whether a huge batch gave calls, and has more.
local function take_entries(step, request, slice, open)
  local used, is_huge = {}, false
  for _, queued in ipairs(find_entries(request, slice, open)) do
    local id, lane, before = queued.entry.batch, queued.lane, #slice.calls
    if is_full(slice) or (slice.batch_count == slice.most_batches and not slice.batches[id]) then break end
    local room = serving.room_in_slice(request.free, queued.source)
    local batch = room > 0 and (slice.batches[id] or batches.load(id))
    if room > 0 and (queued.source.rule.idempotent or not (batch and starts.must_wait(slice.starts, batch))) then
      local encoded = used[lane] or {}
      encoded[#encoded + 1], used[lane], slice.has_moved = queued.encoded, encoded, true
      take(step, request, slice, queued, batch, room)
      if #slice.calls > before then
        if not slice.batches[id] then slice.batches[id], slice.batch_count = batch, slice.batch_count + 1 end
        is_huge = is_huge or queued.entry.left > HUGE_BATCH
      end
    end
  end
  for lane, entries in pairs(used) do lanes.remove(step, lane, entries) end
  lanes.write(step)
  return is_huge
end

local function fill_slice(step, request, record, open, most_batches)
  local slice = {
    starts = record, claims = {}, calls = {}, options = {}, bytes = 0, batches = {}, batch_count = 0,
    most_batches = most_batches, claimed = {}, encoded = {}, buckets = {}, has_moved = false,
  }
  repeat
    local goes_on = take_entries(step, request, slice, open)
  until not goes_on or is_full(slice)
  runners.store_claims(request.runner, slice.claimed)
  for bucket in pairs(slice.buckets) do require('limits').unthrottle(step, bucket) end
  lanes.write(step)
  return slice
end

-- `request` is an `Exchange` of runners.py, and `record` is from starts.new. Returns a `Slice` of runners.py or nil,
-- whether this runner could take more at once, and whether any lane that it serves still has calls.
function claims.take_slice(step, request, record)
  lanes.write(step)
  local by_backlog = math.floor(lanes.total_depth() / WAITING_CALLS_A_BATCH)
  local most_batches = math.min(math.max(by_backlog, FEW_BATCHES), MANY_BATCHES)
  local served, open, more = serving.find_sources(step, request, most_batches)
  local slice, left = #open > 0 and fill_slice(step, request, record, open, most_batches), more
  -- A runner offers no more slots than a slice can fill, so after a full one it may well have others.
  local was_full = slice and is_full(slice)
  for _, source in ipairs(served) do
    if more then break end
    if lanes.has_entries(source.lane) then more, left = was_full or serving.room(request.free, source) > 0, true end
  end
  local taken = slice and #slice.claims > 0 and {
    claims = steps.as_pruned(step, slice.claims),
    calls = steps.attach(step, slice.calls), options = steps.attach(step, slice.options),
  }
  return taken or nil, more and slice and slice.has_moved, left
end

return claims
