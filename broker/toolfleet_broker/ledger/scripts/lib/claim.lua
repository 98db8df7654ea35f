--include timers
-- Takes queued calls for a worker, oldest turn first, up to its free slots.
-- A slice is kept small enough that producers, Redis and workers each work on a different one at a time.
local SLICE_CALLS, SLICE_BATCHES, SLICE_BYTES = 256, 16, 1048576
local SMALL_BATCH, BEHIND = 8, 16

-- A rule is {kind of slot, state on claiming, "<concurrency> <rate> <period>" or '', per identity}.
local function rule_for(lane, request)
  local kind, tool = string.sub(lane, 1, 1), string.sub(lane, 2)
  local stored = call('HGET', P .. 'group:' .. request.group, tool)
  if kind == 'c' and stored then return cjson.decode(stored) end
  if kind == 's' and stored then return {'solo', unpack(cjson.decode(stored), 2)} end
  -- Calls submitted before the first worker may name a tool that none has. Any worker answers those.
  if stored or kind == 'e' or (request.strays and call('HEXISTS', P .. 'catalog', tool) == 0) then
    return {'errands', 'claimed', ''}
  end
end

local function room(free, rule)
  local kind = rule[1]
  return kind == 'errands' and free.errands or math.min(free.slots, free[kind])
end

-- Returns the entries to consider in turn order, and the rules of the lanes that have any.
local function candidates(request)
  write_entries()
  local rules, open, entries = {}, {}, {}
  for _, lane in ipairs(call('SMEMBERS', P .. 'ready')) do rules[lane] = true end
  for lane in pairs(fresh_lanes) do rules[lane] = true end
  for lane in pairs(rules) do
    rules[lane] = rule_for(lane, request)
    if rules[lane] and room(request.free, rules[lane]) > 0 then open[#open + 1] = lane end
  end
  for _, lane in ipairs(open) do
    local rule = rules[lane]
    local most = math.ceil(SLICE_CALLS / #open)
    if rule[3] == '' then most = math.min(most, SLICE_BATCHES, room(request.free, rule)) end
    change_depth(lane, 0)
    for _, entry in ipairs(call('ZRANGE', LANE .. lane, '0', digits(most - 1))) do entries[#entries + 1] = {entry, lane} end
  end
  if #open > 1 then table.sort(entries, function(a, b) return a[1] < b[1] end) end
  return entries, rules
end

-- Puts back what is left of an entry. A large batch goes behind the next few arrivals.
local function put_back(lane, entry, indexes, taken)
  local turn, at, id, kind, left, next_chunk = string.match(entry, ENTRY)
  left = tonumber(left) - taken
  if left == 0 then return end
  local chunk = next_chunk .. ' ' .. table.concat(indexes, ',', taken + 1)
  if taken == #indexes then
    chunk = call('HGET', BATCH .. id, 'q' .. next_chunk)
    call('HDEL', BATCH .. id, 'q' .. next_chunk)
  end
  if left > SMALL_BATCH then turn = next_turn(BEHIND) end
  call('ZADD', LANE .. lane, '0', table.concat({turn, at, id, kind, left, chunk}, ' '))
end

local holds = {}
local function hold(request, id, lane, rule, bucket, indexes)
  local states, refs, at = {}, prefixed(id .. ' ', indexes), #holds
  local mark, state = request.seq .. '\t' .. lane .. '\t' .. bucket, rule[2] .. ' ' .. request.token
  for i = 1, #indexes do
    holds[at + 2 * i - 1], holds[at + 2 * i] = refs[i], mark
    states[2 * i - 1], states[2 * i] = 's' .. indexes[i], state
  end
  call('HSET', BATCH .. id, unpack(states))
  if bucket ~= '' then occupy(bucket, request.seq, refs) end
end

local function json_fields(key, prefix, indexes)
  local values = call('HMGET', key, unpack(prefixed(prefix, indexes)))
  for i = 1, #indexes do values[i] = values[i] or 'null' end
  return joined(values)
end

-- Returns {batch, lane, options, calls, progress, grants} and the number of calls, or nothing.
-- The last three are JSON lists without their brackets.
local function take(request, lane, rule, entry, buckets)
  local _, _, id, kind, left, _, list = string.match(entry, ENTRY)
  local key, free = BATCH .. id, request.free
  local n, stopped, deadline, who, options =
    unpack(call('HMGET', key, 'n', 'stop', 'deadline', 'who', request.cached[id] and '' or 'meta'))
  if not n or stopped or (deadline and tonumber(deadline) <= now) then
    return change_depth(lane, -tonumber(left))
  end
  local indexes, bucket = words(list), ''
  local taken = math.min(#indexes, room(free, rule))
  if rule[3] ~= '' then
    bucket = rule[3] .. ' ' .. (rule[4] and who or '*') .. ' ' .. string.sub(lane, 2)
    buckets[bucket] = true
    taken = math.min(taken, (capacity(bucket)))
    if taken == 0 then return throttle(bucket, lane, entry) end
  end
  if taken < tonumber(left) then
    put_back(lane, entry, indexes, taken)
    indexes = {unpack(indexes, 1, taken)}
  end
  hold(request, id, lane, rule, bucket, indexes)
  change_depth(lane, -taken)
  free[rule[1]] = free[rule[1]] - taken
  if rule[1] ~= 'slots' and rule[1] ~= 'errands' then free.slots = free.slots - taken end
  local claim = {id, lane, options or '', json_fields(key, 'c', indexes)}
  if kind == 'r' then claim[5], claim[6] = json_fields(key, 'p', indexes), json_fields(key, 'g', indexes) end
  return claim, taken
end

-- Returns the claims, whether this worker could take more, and whether any of its lanes holds more.
local function claim_slice(request)
  local entries, rules = candidates(request)
  local claims, buckets, used, calls, bytes = {}, {}, {}, 0, 0
  for _, pair in ipairs(entries) do
    if calls >= SLICE_CALLS or #claims >= SLICE_BATCHES or bytes >= SLICE_BYTES then break end
    local entry, lane = pair[1], pair[2]
    if room(request.free, rules[lane]) > 0 then
      used[lane] = used[lane] or {}
      table.insert(used[lane], entry)
      local claim, taken = take(request, lane, rules[lane], entry, buckets)
      if claim then
        claims[#claims + 1], calls, bytes = claim, calls + taken, bytes + #claim[3] + #claim[4]
      end
    end
  end
  if #holds > 0 then call('HSET', P .. 'held:' .. request.token, unpack(holds)) end
  for lane, list in pairs(used) do call('ZREM', LANE .. lane, unpack(list)) end
  for bucket in pairs(buckets) do unthrottle(bucket) end
  write_entries()
  local more, rest = false, false
  for lane, rule in pairs(rules) do
    if call('EXISTS', LANE .. lane) == 1 then more, rest = more or room(request.free, rule) > 0, true end
  end
  return claims, more, rest
end
