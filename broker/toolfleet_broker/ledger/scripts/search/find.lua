#!lua flags=no-writes
-- Finds calls, newest first, by walking the shortest listing that has all the batches that could match.
-- In:  a `Query` of search.py.
-- Out: count, hits (unless `only_count`: each a batch and its matching indexes), `inexact` if some
--      calls that were counted as `ok` may be failures that are no longer kept, and `next` if there is more to do.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local failures = require('failures')
local listings = require('listings')

-- Looking at one call costs 1.
local EFFORT, BATCH_COST, CALLS_A_PAGE = 1600, 8, 400
local UNFINISHED = {queued = true, running = true, retrying = true, awaiting_approval = true}
local SHOWN_AS = {claimed = 'running', awaiting_first = 'queued'}
local FIELDS = {'calls', 'settled', 'tools', 'identity', 'session', 'expires', 'has_failures', 'failures_gone'}

local function wants_unfinished(query)
  for status in pairs(query.statuses) do
    if UNFINISHED[status] then return true end
  end
  return false
end

-- Each choice is several listings, which together have every batch that could match.
local function list_choices(query)
  local choices = {{'all'}}
  for _, label in ipairs({'tool', 'identity', 'session'}) do
    if query[label] then table.insert(choices, {label .. ':' .. query[label]}) end
  end
  if not query.statuses or query.statuses.ok then return choices end
  local by_status, by_identity = {}, {}
  for status in pairs(query.statuses) do
    if not UNFINISHED[status] then
      table.insert(by_status, 'status:' .. status .. (query.tool and ':tool:' .. query.tool or ''))
      by_identity[1] = 'failed:identity:' .. (query.identity or '')
    end
  end
  for _, choice in ipairs(query.identity and {by_status, by_identity} or {by_status}) do
    if wants_unfinished(query) then table.insert(choice, 'unfinished') end
    table.insert(choices, choice)
  end
  return choices
end

local function shortest(query, choices)
  local best, least = nil, math.huge
  for _, names in ipairs(choices) do
    local size = 0
    for _, name in ipairs(names) do
      size = size + redis.call('ZCOUNT', listings.key(name), query.oldest, query.start.place)
    end
    if size < least then best, least = names, size end
  end
  return best
end

-- The next batches of these listings, each as {id, place}: more than one step can look at, if there are so many.
local function next_batches(query, names)
  local found, seen, most = {}, {}, EFFORT / BATCH_COST + 1
  for _, name in ipairs(names) do
    local flat = redis.call('ZREVRANGEBYSCORE', listings.key(name), query.start.place, query.oldest, 'WITHSCORES',
      'LIMIT', '0', hashes.digits(most))
    for position = 1, #flat, 2 do
      local id = flat[position]
      if not seen[id] then seen[id], found[#found + 1] = true, {id = id, place = tonumber(flat[position + 1])} end
    end
  end
  if #names > 1 then table.sort(found, function(one, other) return one.place > other.place end) end
  return found
end

-- The batch or, after its retention, its failures. Nil if none of its calls can match.
local function load(step, query, id)
  local batch = hashes.get(batches.key(id), FIELDS)
  batch.hash, batch.whole = batches.key(id), batch.calls and not (batch.expires and batch.expires - step.now <= 0)
  if not batch.whole then
    batch = hashes.get(failures.key(id), FIELDS)
    batch.hash, batch.has_failures = failures.key(id), true
  end
  if not batch.tools then return nil end
  if query.identity and query.identity ~= batch.identity then return nil end
  if query.session and query.session ~= batch.session then return nil end
  batch.id, batch.tools = id, cjson.decode(batch.tools)
  if not query.tool then return batch end
  for _, tool in ipairs(batch.tools) do
    if tool == query.tool then
      batch.tool_of = #batch.tools > 1 and redis.call('HGET', batch.hash, 'tool_of')
      return batch
    end
  end
end

local function status_unless_failed(batch, index)
  if batch.calls == batch.settled or redis.call('HEXISTS', batch.hash, 'call:' .. index) == 0 then
    return redis.call('HEXISTS', batch.hash, 'refused:' .. index) == 0 and 'ok'
  end
  local state = redis.call('HGET', batch.hash, 'state:' .. index)
  state = state and cjson.decode(state).state or 'queued'
  return SHOWN_AS[state] or state
end

-- Those of the calls from `last` down to `first` that match.
local function match(query, batch, first, last)
  local indexes = {}
  for index = last, first, -1 do
    if not query.tool or listings.tool_at(batch.tools, batch.tool_of, index) == query.tool then
      indexes[#indexes + 1] = index
    end
  end
  if #indexes == 0 or (batch.whole and not query.statuses) then return indexes end
  local failed = batch.has_failures and batches.values({hash = failures.key(batch.id)}, 'status:', indexes) or {}
  local wants_others = batch.whole and (query.statuses.ok or wants_unfinished(query))
  local matching = {}
  for position, index in ipairs(indexes) do
    local status = failed[position] or wants_others and status_unless_failed(batch, index)
    if status and (not query.statuses or query.statuses[status]) then matching[#matching + 1] = index end
  end
  return matching
end

return steps.read(function(step, query)
  local reply, effort = {count = 0, hits = {}}, EFFORT
  for _, listed in ipairs(next_batches(query, shortest(query, list_choices(query)))) do
    local place = hashes.digits(listed.place)
    local batch = load(step, query, listed.id)
    local below = batch and tonumber(batch.calls) or 0
    if place == query.start.place then below = math.min(below, query.start.below or below) end
    repeat
      if effort <= 0 or reply.count >= query.most then
        reply.next = {place = place, below = below}
        return reply
      end
      local first = math.max(below - CALLS_A_PAGE, 0)
      local indexes = batch and match(query, batch, first, below - 1) or {}
      if #indexes > 0 then
        reply.count = reply.count + #indexes
        reply.inexact = reply.inexact or batch.failures_gone and query.statuses and query.statuses.ok
        if not query.only_count then table.insert(reply.hits, {batch = batch.id, indexes = indexes}) end
      end
      effort, below = effort - BATCH_COST - (below - first), first
    until below == 0
  end
  return reply
end)
