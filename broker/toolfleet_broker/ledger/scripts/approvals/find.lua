#!lua flags=no-writes
-- Looks through one stretch of a listing for the approvals that have a facet of every clause.
-- It walks the clause with the fewest approvals, and looks each up in the others.
-- In:  a `Search` of approval_search.py.
-- Out: ids; texts (with_texts: those of SEARCHED for each id); next (a cursor, unless the listing ends here);
--      total (of the clause that it walks).
local steps = require('steps')
local hashes = require('hashes')
local index = require('approval_index')
local records = require('approval_records')

local SEARCHED = {'tool', 'request', 'secrets', 'arguments', 'edited'}
local MOST_LOOK_UPS, LONGEST_STRETCH, MOST_BYTES = 1500, 300, 1048576

-- Each clause's keys that exist, and their total size. The smallest clause comes first.
local function read_clauses(search)
  local clauses, all_keys = {}, 0
  for position, facets in ipairs(search.clauses or {{false}}) do
    local clause = {keys = {}, total = 0}
    for _, facet in ipairs(facets) do
      local key = index.key(search.listing, facet)
      local size = redis.call('ZCARD', key)
      if size > 0 then clause.keys[#clause.keys + 1], clause.total = key, clause.total + size end
    end
    clauses[position], all_keys = clause, all_keys + #clause.keys
  end
  table.sort(clauses, function(one, other) return one.total < other.total end)
  return clauses, all_keys
end

-- The cursor of the first approval that was closed at or after a time. The history is in the order of time.
local function cursor_at(time)
  local key = index.key('history')
  local low, high, cursor = 0, redis.call('ZCARD', key), math.huge
  while low < high do
    local middle = math.floor((low + high) / 2)
    local id, score = unpack(redis.call('ZRANGE', key, middle, middle, 'WITHSCORES'))
    if tonumber(redis.call('HGET', records.key(id), 'decided')) < time then
      low = middle + 1
    else
      high, cursor = middle, tonumber(score)
    end
  end
  return cursor
end

local function bound(cursor)
  return cursor == math.huge and '+inf' or hashes.digits(cursor)
end

-- The next entries of several keys, in order, as {id, rank}, and whether more follow.
local function walk(search, keys, size)
  local low = search.since and cursor_at(search.since) or 0
  local high = search.before and cursor_at(search.before) - 1 or math.huge
  if search.after and search.newest_first then high = math.min(high, search.after - 1) end
  if search.after and not search.newest_first then low = math.max(low, search.after + 1) end
  local command, from, to, sign = 'ZRANGEBYSCORE', bound(low), bound(high), 1
  if search.newest_first then command, from, to, sign = 'ZREVRANGEBYSCORE', to, from, -1 end
  local entries, complete_to = {}, math.huge
  for _, key in ipairs(keys) do
    local flat = redis.call(command, key, from, to, 'WITHSCORES', 'LIMIT', 0, size)
    for position = 1, #flat, 2 do entries[#entries + 1] = {id = flat[position], rank = sign * flat[position + 1]} end
    if #flat == 2 * size then complete_to = math.min(complete_to, entries[#entries].rank) end
  end
  if #keys > 1 then table.sort(entries, function(one, other) return one.rank < other.rank end) end
  local stretch = {}
  for _, entry in ipairs(entries) do
    if entry.rank > complete_to or #stretch == LONGEST_STRETCH then break end
    if #stretch == 0 or stretch[#stretch].id ~= entry.id then stretch[#stretch + 1] = entry end
  end
  return stretch, complete_to < math.huge or #stretch == LONGEST_STRETCH
end

local function keep_members(entries, keys)
  local ids, is_member, kept = {}, {}, {}
  for position, entry in ipairs(entries) do ids[position] = entry.id end
  for _, key in ipairs(#ids > 0 and keys or {}) do
    for position, score in ipairs(redis.call('ZMSCORE', key, unpack(ids))) do
      is_member[position] = is_member[position] or score
    end
  end
  for position, entry in ipairs(entries) do
    if is_member[position] then kept[#kept + 1] = entry end
  end
  return kept
end

return steps.read(function(step, search)
  local clauses, all_keys = read_clauses(search)
  local walked = table.remove(clauses, 1)
  if walked.total == 0 or search.most == 0 then return {total = walked.total} end
  local size = math.min(math.ceil(MOST_LOOK_UPS / all_keys), LONGEST_STRETCH)
  if #clauses == 0 and search.most then size = math.min(size, search.most) end
  local entries, more = walk(search, walked.keys, size)
  local last = more and entries[#entries]
  for _, clause in ipairs(clauses) do entries = keep_members(entries, clause.keys) end
  local ids, texts, bytes = {}, {}, 0
  for position, entry in ipairs(entries) do
    ids[position] = entry.id
    for _, text in ipairs(search.with_texts and redis.call('HMGET', records.key(entry.id), unpack(SEARCHED)) or {}) do
      texts[#texts + 1], bytes = text, bytes + #(text or '')
    end
    if bytes >= MOST_BYTES then
      last = entry
      break
    end
  end
  return {
    total = walked.total, ids = ids, texts = steps.attach(step, #texts > 0 and texts),
    next = last and hashes.digits(math.abs(last.rank)),
  }
end)
