#!lua
-- Stores batches, queues their calls and wakes runners. A full Redis refuses the whole script.
-- In:  batches (each a `Plan` of new_batch.py), most_a_queue, most_an_owner, key_retention.
-- Out: now, replicas (that must confirm it), and for each batch an outcome:
--   stored
--   exists, conflict  a batch with this id or key is there, with the same calls or with others; `batch` names it
--   conflict          with no `batch`: one that is gone has spent the key, and had other calls
--   unknown_tool      a tool is not in the catalog
--   queue_full        `queue` would pass its limit
--   owner_full        the owner would pass its limit
--   unstaged          the pieces that were sent ahead are not all there
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local catalog = require('catalog')
local lanes = require('lanes')
local listings = require('listings')
local turns = require('turns')

local function queue_of(lane)
  local tool = catalog.entry(select(2, lanes.split(lane)))
  return tool and tool.queue or 'default'
end

local function find_full_queue(step, plan, most)
  local depths = {}
  for lane, depth in pairs(lanes.depths(step)) do
    local queue = queue_of(lane)
    depths[queue] = (depths[queue] or 0) + depth
  end
  for _, queued in ipairs(plan.queued) do
    local queue = queue_of(queued.lane)
    depths[queue] = (depths[queue] or 0) + queued.entry.left
    if depths[queue] > most then return queue end
  end
end

-- `checks` remembers what this step has read: the waiting calls, and the lanes whose tools are known.
local function find_refusal(step, request, plan, checks)
  for _, queued in ipairs(checks.any_advertised and plan.queued or {}) do
    local lane = queued.lane
    checks.known[lane] = checks.known[lane] or catalog.has(select(2, lanes.split(lane)))
    if not checks.known[lane] then return {outcome = 'unknown_tool'} end
  end
  if checks.waiting + plan.unsettled > request.most_a_queue then
    local queue = find_full_queue(step, plan, request.most_a_queue)
    if queue then return {outcome = 'queue_full', queue = queue} end
  end
  if plan.owner then
    local unfinished = tonumber(redis.call('HGET', batches.OWNERS, plan.owner) or 0)
    if unfinished + plan.unsettled > request.most_an_owner then return {outcome = 'owner_full'} end
  end
  if plan.staged and redis.call('HLEN', batches.STAGING .. plan.id) ~= plan.staged then
    return {outcome = 'unstaged'}
  end
end

-- A Celery task that repeats a key still needs its own answer when the first batch ends.
local function add_reply(step, batch, reply)
  if not hashes.add_to_list(batch.hash, 'followups', reply.name) then return end
  redis.call('HSET', batch.hash, 'followup:' .. reply.name, steps.text(reply.call))
  if batches.is_finished(batch) then require('followups').start(step, batch, reply.name) end
end

local function find_earlier(step, plan)
  if redis.call('EXISTS', batches.key(plan.id)) == 1 then return {outcome = 'exists', batch = plan.id} end
  if plan.replay then return require('reruns').refuse_replay(plan.replay) end
  if not plan.key then return nil end
  local id = redis.call('GET', batches.KEY .. plan.key)
  local batch = id and batches.find(step, id)
  if batch and redis.call('HGET', batch.hash, 'fingerprint') ~= plan.fingerprint then
    return {outcome = 'conflict', batch = id}
  end
  batch = batch or id and require('reruns').find_replay(step, id, plan)
  if not batch then
    return require('retention').is_spent_by_another(step, plan.key, plan.fingerprint) and {outcome = 'conflict'}
  end
  if plan.reply then add_reply(step, batch, plan.reply) end
  return {outcome = 'exists', batch = batch.id}
end

-- A child batch ends with the call that submitted it, and that call gives up its slot meanwhile.
local function adopt(step, id, caller)
  local parent, state = batches.load(caller.batch), require('calls').state(caller.batch, caller.index)
  if parent and parent.cancelled then return require('cancelling').cancel_orphan(step, id) end
  if not (state and state.runner) then return end
  hashes.add_to_list(parent.hash, 'children:' .. caller.index, id)
  require('runners').notify(step, state.runner, {kind = 'awaits_child', batch = caller.batch, index = caller.index})
end

-- The turn of what brought the batch, if that may bring it twice. See lib/doubt.lua.
local function find_root_turn(step, plan)
  if plan.message then
    local followed = plan.message.follows and batches.load(plan.message.follows)
    local turn = followed and require('doubt').root_turn_of_body(step, followed) or plan.message.turn
    for _, task in ipairs(plan.message.ancestors) do
      local batch = require('tasks').find_batch(task.id, task.key)
      if batch then turn = math.min(turn, batch.root_turn) end
    end
    return turn
  end
  local caller = plan.key and plan.caller
  local state = caller and require('calls').state(caller.batch, caller.index)
  if not (state and state.runner) then return nil end
  return require('doubt').root_turn_of_child(batches.load(caller.batch), caller.index, state.since)
end

local function store(step, plan, key_retention)
  local id, hash, turn = plan.id, batches.key(plan.id), turns.next(step)
  if plan.staged then
    redis.call('RENAME', batches.STAGING .. id, hash)
    require('timers').clear_expiry('staging', id)
  end
  redis.call('HSET', hash, 'created', step.stamp, 'turn', hashes.digits(turn), steps.texts(plan.fields))
  for _, queued in ipairs(plan.queued) do lanes.add(step, queued.lane, turn, queued.entry) end
  if plan.key then
    local earlier = redis.call('SET', batches.KEY .. plan.key, id, 'GET')
    if earlier then require('reruns').note_resent(step, earlier, plan) end
    redis.call('HSET', hash, 'key_retention', hashes.digits(key_retention))
  end
  if plan.replay then require('reruns').note_replay(step, plan) end
  if plan.first_accepted_at then
    redis.call('HSET', hash, 'first_accepted_at', hashes.digits(plan.first_accepted_at))
  end
  local root_turn = find_root_turn(step, plan)
  if root_turn then redis.call('HSET', hash, 'root_turn', hashes.digits(root_turn)) end
  if plan.bytes >= batches.LARGE_BYTES then redis.call('ZADD', batches.LARGE, plan.bytes, id) end
  listings.add_batch(step, id, turn, plan.labels)
  if plan.has_refusals then require('aftermath').of_submission(step, id) end
  if plan.has_refusals and plan.unsettled > 0 then require('partial').add(step, id) end
  if plan.owner then hashes.count(batches.OWNERS, plan.owner, plan.unsettled) end
  if plan.deadline then
    redis.call('HSET', hash, 'deadline', step.now + plan.deadline)
    require('timers').set('deadline', id, step.now + plan.deadline)
  end
  -- Results that the producer gave itself are among the fields. If that is all of them, the batch is done.
  if plan.unsettled == 0 then require('settling').finish(step, batches.load(id)) end
  if plan.message then require('tasks').cancel_if_revoked(step, id, plan.message.task) end
  if plan.caller then adopt(step, id, plan.caller) end
end

return steps.write(function(step, request)
  local advertised = redis.call('EXISTS', catalog.ENTRIES) == 1
  local checks = {waiting = lanes.total_depth(), any_advertised = advertised, known = {}}
  local answers = {}
  for position, plan in ipairs(request.batches) do
    answers[position] = find_earlier(step, plan) or find_refusal(step, request, plan, checks)
    if not answers[position] then
      store(step, plan, request.key_retention)
      answers[position], checks.waiting = {outcome = 'stored'}, checks.waiting + plan.unsettled
    end
  end
  return {now = step.stamp, answers = answers, replicas = require('server').replicas_to_confirm(step)}
end)
