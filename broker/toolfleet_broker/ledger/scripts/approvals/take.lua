#!lua flags=allow-oom
-- Fires due timers, and gives a consumer its group's next approval. Entries that a consumer's filter passes
-- over, and those of dead consumers, wait under the stand-in consumer "for:<tool>" until one wants them.
-- In:  consumer, number (of this request; a repeat gets the same approval), tools (none for all),
--      finished (the order of the approval that it is done with, optional).
-- Out: approval, or `more` to be asked again at once, or nothing.
local steps = require('steps')
local approvals = require('approvals')
local consumers = require('consumers')
local due = require('due')

local REQUESTS, DECIDERS = approvals.REQUESTS, approvals.DECIDERS
local GROUPS, GIVEN = steps.PREFIX .. 'consumer-groups', steps.PREFIX .. 'given:'
local PAGE = 200

local function create_group(group)
  if redis.call('SADD', GROUPS, group) == 0 then return end
  local _, oldest = unpack(redis.call('ZRANGE', approvals.listing_key('pending'), 0, 0, 'WITHSCORES'))
  redis.call('XGROUP', 'CREATE', REQUESTS, group, oldest and approvals.stream_id(oldest - 1) or '$', 'MKSTREAM')
end

-- A stream entry's approval. An entry that the group has no use for is acknowledged instead.
local function open_entry(group, entry)
  local found = redis.call('XRANGE', REQUESTS, entry, entry)[1]
  if found then
    local _, fields = unpack(found)
    local _, id = unpack(fields)
    local approval = approvals.load(id)
    if approval and (approval.status == 'pending' or group ~= DECIDERS) then return approval end
  end
  redis.call('XACK', REQUESTS, group, entry)
end

local function assign(group, entry, owner)
  redis.call('XCLAIM', REQUESTS, group, owner, 0, entry, 'JUSTID')
end

local function entries_of(group, owner, most)
  local entries = {}
  for position, pending in ipairs(redis.call('XPENDING', REQUESTS, group, '-', '+', most, owner)) do
    entries[position] = unpack(pending)
  end
  return entries
end

-- Returns whether there was a dead consumer.
local function relieve_dead_consumer(step, group)
  local leases = consumers.leases_key(group)
  local dead = redis.call('ZRANGEBYSCORE', leases, '-inf', step.stamp, 'LIMIT', 0, 1)[1]
  if not dead then return false end
  local entries = entries_of(group, dead, PAGE)
  for _, entry in ipairs(entries) do
    local approval = open_entry(group, entry)
    if approval then assign(group, entry, 'for:' .. approval.tool) end
  end
  if #entries < PAGE then
    redis.call('XGROUP', 'DELCONSUMER', REQUESTS, group, dead)
    redis.call('ZREM', leases, dead)
    redis.call('HDEL', GIVEN .. group, dead)
  end
  return true
end

local function wants(request, tool)
  for _, wanted in ipairs(request.tools) do
    if wanted == tool then return true end
  end
  return #request.tools == 0
end

local function oldest_set_aside(request, group)
  local _, _, _, owners = unpack(redis.call('XPENDING', REQUESTS, group))
  local oldest
  for _, owner_and_count in ipairs(owners or {}) do
    local owner = unpack(owner_and_count)
    local tool = string.match(owner, '^for:(.*)$')
    if tool and wants(request, tool) then
      local order = tonumber(string.match(entries_of(group, owner, 1)[1], '^%d+'))
      oldest = math.min(oldest or order, order)
    end
  end
  return oldest and approvals.stream_id(oldest)
end

local function read_new_entry(group, name)
  local streams = redis.call('XREADGROUP', 'GROUP', group, name, 'COUNT', 1, 'STREAMS', REQUESTS, '>')
  if not streams or #streams == 0 then return nil end
  local _, entries = unpack(streams[1])
  return (unpack(entries[1]))
end

-- Returns an approval's id, or nil and whether to ask again at once.
local function find_next(step, request, group, name)
  if relieve_dead_consumer(step, group) then return nil, true end
  local set_aside = oldest_set_aside(request, group)
  if set_aside then
    local approval = open_entry(group, set_aside)
    if approval then assign(group, set_aside, name) end
    return approval and approval.id, true
  end
  for _ = 1, PAGE do
    local entry = read_new_entry(group, name)
    if not entry then return nil, false end
    local approval = open_entry(group, entry)
    if approval and wants(request, approval.tool) then return approval.id end
    if approval then assign(group, entry, 'for:' .. approval.tool) end
  end
  return nil, true
end

return steps.write(function(step, request)
  due.fire(step)
  local group, name = request.consumer.group, consumers.name(request.consumer.name)
  create_group(group)
  consumers.renew(step, request.consumer)
  if request.finished and group ~= DECIDERS then
    redis.call('XACK', REQUESTS, group, approvals.stream_id(request.finished))
  end
  local given = cjson.decode(redis.call('HGET', GIVEN .. group, name) or '{}')
  if given.number ~= request.number then
    local id, more = find_next(step, request, group, name)
    if not id then return {more = more} end
    given = {number = request.number, id = id}
    redis.call('HSET', GIVEN .. group, name, cjson.encode(given))
  end
  return {approval = approvals.describe(step, given.id)}
end)
