#!lua flags=no-writes
-- Reads a page of pending approvals, oldest first, or of the history, newest first.
-- In:  listing ('pending' or 'history'), size, tools (none for all), after (a cursor, optional).
-- Out: total, approvals, and `more` if others follow.
local steps = require('steps')
local approvals = require('approvals')

local MOST_BYTES = 1048576

local function read_ids(key, request)
  local after, size = request.after and string.format('(%d', request.after), request.size + 1
  if request.listing == 'history' then
    return redis.call('ZREVRANGEBYSCORE', key, after or '+inf', '-inf', 'WITHSCORES', 'LIMIT', 0, size), -1
  end
  return redis.call('ZRANGEBYSCORE', key, after or '-inf', '+inf', 'WITHSCORES', 'LIMIT', 0, size), 1
end

return steps.read(function(step, request)
  local found, total = {}, 0
  for _, tool in ipairs(#request.tools > 0 and request.tools or {false}) do
    local key = approvals.listing_key(request.listing, tool)
    local flat, direction = read_ids(key, request)
    for position = 1, #flat, 2 do
      found[#found + 1] = {id = flat[position], rank = direction * flat[position + 1]}
    end
    total = total + redis.call('ZCARD', key)
  end
  table.sort(found, function(one, other) return one.rank < other.rank end)
  local page, read, bytes = {}, 0, 0
  while read < math.min(request.size, #found) and bytes < MOST_BYTES do
    read = read + 1
    local approval, size = approvals.describe(step, found[read].id)
    page[#page + 1], bytes = approval, bytes + (size or 0)
  end
  return {total = total, approvals = page, more = #found > read}
end)
