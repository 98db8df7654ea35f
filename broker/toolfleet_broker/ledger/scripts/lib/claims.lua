-- Takes a slice of queued calls for a runner, oldest turn first, up to its free slots.
--
-- A claim is stored twice, as the call's state and among the runner's claims:
--   state                'running', or 'claimed' while the runner has yet to ask whether the body may begin
--   runner, exchange     who has it, and the number of the exchange that gave it: the fence
--   since, lane, bucket  when it was given, where it came from, and the limit that it counts in
--   idempotent, retries  the policy that it started under, which decides whether a crash allows another run
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local catalog = require('catalog')
local lanes = require('lanes')
local pauses = require('pauses')
local pools = require('pools')
local runners = require('runners')
local starts = require('starts')
local turns = require('turns')

local claims = {}

-- A slice is small enough that producers, Redis and runners each work on a different one at a time.
local MOST_CALLS, MOST_CLAIMS, MOST_BYTES = 448, 16, 1048576
-- What is left of a large batch goes behind the next few arrivals, so that it does not starve them.
local SMALL_BATCH, TURNS_BEHIND = 8, 16
-- A slice goes on taking from a batch that has more calls left than this, which saves round trips.
local HUGE_BATCH = 1000
local LANES_A_PAGE, MOST_UNDER_A_LIMIT = 32, 256
-- A follow-up brings along results up to this size, which saves it a round trip.
local SMALL_RESULTS = 4096

-- Follow-ups, checks and answers to unknown tools. None runs a tool's body, so each may repeat.
local INTERNAL = {slot = 'internal', asks_to_begin = false, idempotent = true}

local function rule_for(request, lane, stored, paused)
  local kind, tool = lanes.split(lane)
  if paused and kind ~= 'check' then return nil end
  if stored and kind ~= 'check' then
    local rule = cjson.decode(stored)
    if kind == 'suspect' then rule.slot = 'suspects' end
    rule.share = rule.paced and (request.shares[tool] or 1)
    return rule
  end
  -- Calls submitted before the first worker may name a tool that none has. Any runner answers those.
  local unknown = not stored and request.answers_unknown and not catalog.has(tool)
  return (stored or kind == 'followup' or unknown) and INTERNAL or nil
end

local function room(free, rule)
  local own = free[rule.slot] or 0
  return rule == INTERNAL and own or math.min(own, free.total)
end

-- A paced tool's calls are taken a few at a time, which leaves the rest to other runners.
local function room_in_slice(free, rule)
  return math.min(room(free, rule), rule.share or math.huge)
end

local function take_slots(free, rule, count)
  if rule.share then rule.share = rule.share - count end
  free[rule.slot] = free[rule.slot] - count
  if rule ~= INTERNAL then free.total = free.total - count end
end

-- The rules of the oldest lanes that the runner serves, by lane, and those lanes in which it has room.
local function find_lanes(request)
  local rules, open, skip = {}, {}, 0
  repeat
    local page, tools = lanes.ready(skip, LANES_A_PAGE), {}
    for position, lane in ipairs(page) do tools[position] = select(2, lanes.split(lane)) end
    local paused = #page > 0 and pauses.among(tools)
    for position, stored in ipairs(#page > 0 and pools.rules(request.pool, tools) or {}) do
      local lane = page[position]
      rules[lane] = rule_for(request, lane, stored, paused[position])
      if rules[lane] and room(request.free, rules[lane]) > 0 then open[#open + 1] = lane end
      if #open == MOST_CLAIMS then return rules, open end
    end
    skip = skip + LANES_A_PAGE
  until #page < LANES_A_PAGE
  return rules, open
end

-- The entries of one batch share a turn, and are taken in the order of their calls.
local function comes_first(one, other)
  if one.turn ~= other.turn then return one.turn < other.turn end
  return tonumber(one.entry.indexes[1]) < tonumber(other.entry.indexes[1])
end

local function find_entries(request, rules, open, floor)
  local found = {}
  for _, lane in ipairs(open) do
    local rule = rules[lane]
    -- Under a limit, entries may be set aside rather than taken, so more of them are looked at.
    local most = rule.limit and MOST_UNDER_A_LIMIT or math.min(MOST_CLAIMS, room_in_slice(request.free, rule))
    local least = floor and not rule.idempotent and (floor == math.huge and '+inf' or floor) or '-inf'
    for _, queued in ipairs(lanes.entries(lane, least, '+inf', hashes.digits(math.ceil(most / #open)))) do
      queued.entry = cjson.decode(queued.encoded)
      found[#found + 1] = queued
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
  local turn = entry.left > SMALL_BATCH and turns.next(step) + TURNS_BEHIND or queued.turn
  lanes.put_back(step, queued.lane, turn, cjson.encode(entry))
  return {unpack(indexes, 1, count)}
end

-- All claims of one step on one lane, bucket and state read the same.
local function encode_claim(step, request, slice, taken)
  local rule, state = taken.rule, taken.asks_to_begin and 'claimed' or 'running'
  local name = state .. (taken.bucket or '') .. taken.lane
  slice.encoded[name] = slice.encoded[name] or cjson.encode({
    state = state, runner = request.runner, exchange = request.number,
    since = step.stamp, lane = taken.lane, bucket = taken.bucket, idempotent = rule.idempotent, retries = rule.retries,
  })
  return slice.encoded[name]
end

local function record_claim(step, request, slice, taken)
  local batch, rule, indexes = taken.batch, taken.rule, taken.indexes
  local claim, names = encode_claim(step, request, slice, taken), batches.fields(batch.id .. ':', indexes)
  local states, stored, before = {}, slice.stored, 2 * slice.calls
  for position = 1, #indexes do
    stored[before + 2 * position - 1], stored[before + 2 * position] = names[position], claim
    states[2 * position - 1], states[2 * position] = 'state:' .. indexes[position], claim
  end
  redis.call('HSET', batch.hash, unpack(states))
  if taken.bucket then require('limits').occupy(step, taken.bucket, rule.limit, names, request.number) end
  take_slots(request.free, rule, #indexes)
end

local function describe_parent(step, id)
  local parent = batches.load(id)
  local small = parent and parent.calls <= SMALL_BATCH
    and parent.bytes + redis.call('HSTRLEN', parent.hash, 'options') <= SMALL_RESULTS
  return {id = id, results = small and require('reading').page(step, parent, 0, true)}
end

-- Adds a `Claim` of runners.py to the slice.
local function describe_claim(step, request, slice, taken)
  local batch, indexes = taken.batch, taken.indexes
  local options = not request.cached[batch.id] and redis.call('HGET', batch.hash, 'options')
  local stored_calls = batches.values(batch, 'call:', indexes)
  local kind, tool = lanes.split(taken.lane)
  local claim = {
    batch = batch.id, kind = kind, tool = tool, slot = taken.rule.slot, asks_to_begin = taken.asks_to_begin,
    options = steps.attach(step, options), calls = steps.attach(step, stored_calls),
  }
  if taken.resumed then
    local log, grant = unpack(redis.call('HMGET', batch.hash, 'log:' .. indexes[1], 'grant:' .. indexes[1]))
    claim.log, claim.grant = steps.attach(step, log), steps.attach(step, grant)
  end
  if batch.parent then claim.parent = describe_parent(step, batch.parent) end
  slice.claims[#slice.claims + 1], slice.calls = claim, slice.calls + #indexes
  slice.bytes = slice.bytes + #(options or '')
  for position = 1, #stored_calls do slice.bytes = slice.bytes + #stored_calls[position] end
end

-- Deals with one entry: claims calls of it, sets it aside under its limit, or drops it with its batch.
local function take(step, request, slice, queued, batch)
  local entry, rule = queued.entry, slice.rules[queued.lane]
  if not batch or batch.cancelled or batches.is_past_deadline(step, batch) then
    return lanes.count(step, queued.lane, -entry.left)
  end
  local taken = {
    batch = batch, lane = queued.lane, rule = rule, resumed = entry.resumed, indexes = entry.indexes,
    -- A call that the batch's own approver paused is gated, whatever its tool.
    asks_to_begin = rule.asks_to_begin or (batch.has_paused and rule ~= INTERNAL),
  }
  local count = math.min(#entry.indexes, room_in_slice(request.free, rule))
  if rule.limit then
    local limits = require('limits')
    taken.bucket = limits.bucket(rule.limit, select(2, lanes.split(queued.lane)), batch.identity)
    slice.buckets[taken.bucket] = true
    count = math.min(count, (limits.capacity(step, taken.bucket, rule.limit)))
    if count == 0 then return limits.throttle(taken.bucket, queued) end
  end
  taken.indexes = split_entry(step, batch, queued, entry, count)
  if batch.has_revoked then taken.indexes = require('cancelling').unrevoked(batch, taken.indexes) end
  if not (rule.idempotent or rule.unique) then
    taken.indexes = starts.screen(step, slice.starts, batch, taken.indexes)
  end
  if #taken.indexes == 0 then return end
  if not (rule.idempotent or taken.asks_to_begin) then starts.note(slice.starts, batch, taken.indexes) end
  record_claim(step, request, slice, taken)
  describe_claim(step, request, slice, taken)
end

local function is_full(slice)
  return slice.calls >= MOST_CALLS or #slice.claims >= MOST_CLAIMS or slice.bytes >= MOST_BYTES
end

-- Goes once through the oldest entries. Returns whether a huge batch gave calls, and has more.
local function take_entries(step, request, slice, open)
  local used, is_huge = {}, false
  for _, queued in ipairs(find_entries(request, slice.rules, open, slice.starts.floor)) do
    if is_full(slice) then break end
    local rule, lane = slice.rules[queued.lane], queued.lane
    if room_in_slice(request.free, rule) > 0 then
      local batch, before = batches.load(queued.entry.batch), slice.calls
      if rule.idempotent or not (batch and starts.must_wait(slice.starts, batch)) then
        used[lane] = used[lane] or {}
        used[lane][#used[lane] + 1], slice.has_moved = queued.encoded, true
        take(step, request, slice, queued, batch)
        is_huge = is_huge or (slice.calls > before and queued.entry.left > HUGE_BATCH)
      end
    end
  end
  for lane, entries in pairs(used) do lanes.remove(step, lane, entries) end
  lanes.write(step)
  return is_huge
end

-- `request` is an `Exchange` of runners.py, and `record` is from starts.new. Returns {claims, more, left}:
-- `more` if this runner could take more at once, and `left` if any lane that it serves still has calls.
function claims.take_slice(step, request, record)
  lanes.write(step)
  local rules, open = find_lanes(request)
  local slice = {
    rules = rules, starts = record, claims = {}, stored = {}, encoded = {}, buckets = {}, calls = 0, bytes = 0,
  }
  local goes_on = #open > 0
  while goes_on do goes_on = take_entries(step, request, slice, open) and not is_full(slice) end
  if #slice.stored > 0 then redis.call('HSET', runners.claims_key(request.runner), unpack(slice.stored)) end
  for bucket in pairs(slice.buckets) do require('limits').unthrottle(step, bucket) end
  lanes.write(step)
  local more, left = #open == MOST_CLAIMS, false
  for lane, rule in pairs(rules) do
    if lanes.has_entries(lane) then more, left = more or room(request.free, rule) > 0, true end
  end
  return {claims = slice.claims, more = more and slice.has_moved, left = left}
end

return claims
