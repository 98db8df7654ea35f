#!lua flags=allow-oom
-- Fires due timers, and gives a consumer its group's next approval. Entries that a consumer's filter passes
-- over, and those of dead consumers, wait under the stand-in consumer "for:<tool>" until one wants them.
-- In:  consumer, number (of this request; a repeat gets the same approval), tools (none for all),
--      finished (the id of the approval that it is done with, optional), decider (optional; see lib/votes.lua).
-- Out: approval, or `more` to be asked again at once, or nothing.
local steps = require('steps')
local approvals = require('approvals')
local consumers = require('consumers')
local due = require('due')
local reading = require('approval_reading')
local records = require('approval_records')
local votes = require('votes')

local REQUESTS, DECIDERS = consumers.REQUESTS, consumers.DECIDERS
local GROUPS, GIVEN = consumers.GROUPS, steps.PREFIX .. 'given:'
local PAGE = 50

local function create_group(group)
  if redis.call('SADD', GROUPS, group) == 0 then return end
  local _, oldest = unpack(redis.call('ZRANGE', approvals.listing_key('pending'), 0, 0, 'WITHSCORES'))
  redis.call('XGROUP', 'CREATE', REQUESTS, group, oldest and consumers.stream_id(oldest - 1) or '$', 'MKSTREAM')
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
  return oldest and consumers.stream_id(oldest)
end

local function read_new_entry(group, name)
  local streams = redis.call('XREADGROUP', 'GROUP', group, name, 'COUNT', 1, 'STREAMS', REQUESTS, '>')
  if not streams or #streams == 0 then return nil end
  local _, entries = unpack(streams[1])
  return (unpack(entries[1]))
end

-- Whether a decider can do anything about the approval. If so, it won't be given it again unless it is edited.
-- One that is in doubt needs a person's confirmation, so no consumer is given it.
local function accepts(request, approval, name)
  local decider = request.decider
  if records.is_in_doubt(approval) then return false end
  if decider and (votes.find_bar(approval, decider) or votes.has_voted(approval, decider)) then return false end
  return consumers.note_offer(approval, name)
end

-- Returns the approval's id if the consumer gets it.
local function offer(request, group, name, approval)
  if group == DECIDERS and not accepts(request, approval, name) then return consumers.pass_on(approval) end
  assign(group, consumers.stream_id(approval.order), name)
  return approval.id
end

-- `given.passed` is how far this decider has looked. Returns an id, or nil and whether there is more to see.
local function take_passed_on(request, name, given)
  local doubted = require('doubt').last_doubted_order()
  if doubted < (given.doubted or 0) then given.passed = nil end -- What it passed over is no longer in doubt.
  given.doubted = doubted
  local after = '(' .. (given.passed or '0')
  local flat = redis.call('ZRANGEBYSCORE', consumers.PASSED_ON, after, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
  for position = 1, #flat, 2 do
    local approval = records.load(flat[position])
    given.passed = flat[position + 1]
    if wants(request, approval.tool) and accepts(request, approval, name) then
      redis.call('ZREM', consumers.PASSED_ON, approval.id)
      assign(DECIDERS, consumers.stream_id(approval.order), name)
      return approval.id
    end
  end
  return nil, #flat > 0
end

-- A notifier is done with an approval. A decider keeps one that anybody may decide, and passes on any other.
local function finish(group, name, approval)
  if group ~= DECIDERS then return redis.call('XACK', REQUESTS, group, consumers.stream_id(approval.order)) end
  local terms = records.terms(approval)
  if terms.requester or terms.needs_others then consumers.pass_on(approval, name) end
end

-- Returns an approval's id, or nil and whether to ask again at once.
local function find_next(step, request, group, name, given)
  if relieve_dead_consumer(step, group) then return nil, true end
  if group == DECIDERS then
    local id, more = take_passed_on(request, name, given)
    if id or more then return id, more end
  end
  local set_aside = oldest_set_aside(request, group)
  if set_aside then
    local approval = open_entry(group, set_aside)
    return approval and offer(request, group, name, approval), true
  end
  for _ = 1, PAGE do
    local entry = read_new_entry(group, name)
    if not entry then return nil, false end
    local approval = open_entry(group, entry)
    if approval and wants(request, approval.tool) then return offer(request, group, name, approval), true end
    if approval then assign(group, entry, 'for:' .. approval.tool) end
  end
  return nil, true
end

return steps.write(function(step, request)
  due.fire(step)
  local group, name = request.consumer.group, consumers.name(request.consumer.name)
  create_group(group)
  consumers.renew(step, request.consumer)
  local given = cjson.decode(redis.call('HGET', GIVEN .. group, name) or '{}')
  if given.number ~= request.number then
    local finished = request.finished and records.load(request.finished)
    if finished then finish(group, name, finished) end
    local id, more = find_next(step, request, group, name, given)
    if id then given.number, given.id = request.number, id end
    redis.call('HSET', GIVEN .. group, name, cjson.encode(given))
    if not id then return {more = more} end
  end
  return {approval = reading.describe(step, given.id)}
end)
