#!lua flags=allow-oom
-- Takes Celery messages from the fleet's queue. Each stays in Redis until its batch is stored, and comes
-- again if that takes too long, so that no crash loses one.
-- In:  sources (each a `Source` of messages.py; none to take nothing), own_db, lease, handled (each a `Handled`).
-- Out: now, messages (each an `Incoming`), lists (to wait on), `more` if others may wait,
--      next_due (when one is to come again), any_revoked, unreadable (the keys of such sources),
--      chord_prefixes (to watch), loss_turn (messages up to it may have been handled in a time that Redis lost).
local steps = require('steps')
local hashes = require('hashes')
local backlog = require('backlog')
local batches = require('batches')
local databases = require('databases')
local doubt = require('doubt')
local tasks = require('tasks')
local turns = require('turns')

local MOST, MOST_BYTES = 100, 1048576
local LAST_PRIORITY = 9

local function attach_to_batch(step, handled)
  local batch = batches.load(handled.batch)
  if not batch or batch.expires then return end -- The task has been answered already.
  for _, chord in ipairs(handled.chords or {}) do require('chords').hold(step, batch, chord) end
  if handled.has_own_key then tasks.remember(batch, handled.task) end
  tasks.cancel_if_revoked(step, batch.id, handled.task)
end

local function note_handled(step, handled)
  local number = handled.number
  if handled.again_at then
    local changed = redis.call('ZADD', tasks.DUE, 'XX', 'CH', handled.again_at, number)
    if changed == 1 and handled.task then redis.call('HSET', tasks.DELAYED, handled.task, number) end
    if changed == 1 and handled.sender then
      redis.call('HSET', tasks.MESSAGES, 'sender:' .. number, steps.text(handled.sender))
    end
    for _, chord in ipairs(handled.chords or {}) do require('chords').keep(step, chord, handled.again_at) end
    return
  end
  redis.call('HDEL', tasks.MESSAGES, number, 'origin:' .. number, 'sender:' .. number, 'turn:' .. number)
  redis.call('ZREM', tasks.DUE, number)
  if handled.task then redis.call('HDEL', tasks.DELAYED, handled.task) end
  if handled.batch then attach_to_batch(step, handled) end
end

local function has_room(taken)
  return #taken.messages < MOST and taken.bytes < MOST_BYTES
end

local function add(taken, message)
  taken.messages[#taken.messages + 1], taken.bytes = message, taken.bytes + #message.text
end

local function take_due(step, taken)
  for _, number in ipairs(redis.call('ZRANGEBYSCORE', tasks.DUE, '-inf', step.stamp, 'LIMIT', 0, MOST)) do
    if not has_room(taken) then return end
    local text, origin, sender, turn =
      unpack(redis.call('HMGET', tasks.MESSAGES, number, 'origin:' .. number, 'sender:' .. number, 'turn:' .. number))
    add(taken, {number = number, text = text, origin = origin, turn = turn, sender = steps.attach(step, sender)})
  end
end

-- In order of priority.
local function lists_of(source)
  local lists = {}
  for priority = 1, LAST_PRIORITY do lists[priority] = source.key .. source.separator .. priority end
  return redis.call('EXISTS', unpack(lists)) == 0 and {source.key} or {source.key, unpack(lists)}
end

local function pop(taken, source)
  local origin = source.db .. ' ' .. source.key
  for _, list in ipairs(lists_of(source)) do
    local name = source.db .. ' ' .. list
    -- Several sources can have the same list.
    local before, in_doubt = #taken.messages, taken.in_doubt[name] or backlog.count(taken.backlog, name, list)
    while has_room(taken) do
      local text = redis.call('RPOP', list)
      if not text then break end
      add(taken, {text = text, origin = origin, turn = in_doubt > 0 and taken.backlog.turn})
      in_doubt = in_doubt - 1
    end
    taken.in_doubt[name] = in_doubt
    if list == source.key or #taken.messages > before then
      taken.lists[#taken.lists + 1] = {key = list, db = source.db}
    end
  end
end

local function lease(step, message, till)
  if not message.number then
    local number = hashes.digits(turns.next(step))
    redis.call('HSET', tasks.MESSAGES, number, message.text, 'origin:' .. number, message.origin)
    if message.turn then redis.call('HSET', tasks.MESSAGES, 'turn:' .. number, message.turn) end
    message.number = number
  end
  message.turn = message.turn or message.number
  redis.call('ZADD', tasks.DUE, till, message.number)
  message.text = steps.attach(step, message.text)
end

return steps.write(function(step, request)
  for _, handled in ipairs(request.handled) do note_handled(step, handled) end
  local sources, taken = request.sources, {messages = {}, lists = {}, bytes = 0, in_doubt = {}}
  if #sources == 0 then return {now = step.stamp} end
  for _, stored in ipairs(redis.call('HVALS', tasks.APPS)) do
    local source = cjson.decode(stored)
    if source.key then sources[#sources + 1] = source end
  end
  take_due(step, taken)
  taken.backlog = backlog.load()
  local unreadable = {}
  for _, source in ipairs(sources) do
    -- An ACL may keep the fleet from one app's keys, and that must not hold up the others.
    if not databases.within(source.db, request.own_db, function() return pcall(pop, taken, source) end) then
      unreadable[#unreadable + 1] = source.key
    end
  end
  if taken.backlog then backlog.shrink(taken.backlog, taken.in_doubt) end
  for _, message in ipairs(taken.messages) do lease(step, message, hashes.digits(step.now + request.lease)) end
  return {
    now = step.stamp, messages = taken.messages, lists = taken.lists, more = not has_room(taken),
    next_due = redis.call('ZRANGE', tasks.DUE, 0, 0, 'WITHSCORES')[2],
    unreadable = unreadable, any_revoked = redis.call('EXISTS', tasks.REVOKED) == 1,
    chord_prefixes = redis.call('SMEMBERS', tasks.CHORD_PREFIXES), loss_turn = doubt.last_loss_turn(),
  }
end)
