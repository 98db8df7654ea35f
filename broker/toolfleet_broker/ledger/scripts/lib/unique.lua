-- `unique_by`: calls with the same unique values share one run. The first call takes the values, and a repeat
-- waits for it, off any runner, and then gets its result.
--
-- The values' record is a hash: the first's `call`, its `fingerprint` (arguments and identity), `began`, and once
-- it has ended `expires` and its opaque `result`.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local calls = require('calls')
local sizes = require('sizes')
local timers = require('timers')

local unique = {}

local UNIQUE, OF_IDENTITY = steps.PREFIX .. 'unique:', steps.PREFIX .. 'unique-of:'
-- By a call's name: the repeats that wait for it, and one copy of its `result` for them, with its `values` and its
-- count of `readers`. The values' record can't serve them, since it may be gone before their turn comes.
local REPEATS, HANDED = steps.PREFIX .. 'repeats:', steps.PREFIX .. 'repeats-result:'
local REQUEUE_COST = 2
-- Of first calls' results in one reply, which counts towards Redis's memory until it is read.
local MOST_REPLY_BYTES = 2 * 1048576

-- The values stay taken. Returns whether there was a result.
local function drop_result(values)
  local identity = redis.call('HGET', UNIQUE .. values, 'identity')
  if identity then redis.call('SREM', OF_IDENTITY .. identity, values) end
  sizes.add('unique_results', -redis.call('HSTRLEN', UNIQUE .. values, 'result'))
  return redis.call('HDEL', UNIQUE .. values, 'result', 'identity') > 0
end

function unique.forget(_, values)
  drop_result(values)
  redis.call('DEL', UNIQUE .. values)
  timers.clear_expiry('unique', values)
end

-- With no `result`, each repeat tries to take the values itself.
local function release_repeats(step, name, result, values)
  if redis.call('EXISTS', REPEATS .. name) == 0 then return end
  -- Its first reader is the timer, which adds the repeats.
  if result then redis.call('HSET', HANDED .. name, 'result', result, 'values', values, 'readers', '1') end
  timers.set('repeats', name, step.now)
end

local function drop_reader(name)
  if redis.call('HINCRBY', HANDED .. name, 'readers', '-1') <= 0 then redis.call('UNLINK', HANDED .. name) end
end

function unique.requeue_repeats(step, name)
  local values = redis.call('HGET', HANDED .. name, 'values')
  repeat
    local waiting = redis.call('LPOP', REPEATS .. name)
    if not waiting then return drop_reader(name) end
    local batch_id, index = calls.split(waiting)
    local state = calls.state(batch_id, index)
    if state and state.first == name then
      -- Some may have waited for the values that the call had before an edit.
      if state.values == values then
        redis.call('HSET', batches.key(batch_id), 'first:' .. index, name)
        redis.call('HINCRBY', HANDED .. name, 'readers', '1')
      end
      calls.requeue(step, batch_id, index, state.lane)
    end
    step.effort = step.effort - REQUEUE_COST
  until step.effort <= 0
  timers.set('repeats', name, step.now)
end

-- An approver's edit has changed the call's values.
local function give_up(step, batch, index, values)
  redis.call('HDEL', batch.hash, 'unique:' .. index)
  unique.forget(step, values)
  release_repeats(step, calls.name(batch.id, index))
end

local function take(batch, index, report)
  local name = calls.name(batch.id, index)
  redis.call('HSET', UNIQUE .. report.values, 'call', name, 'fingerprint', report.fingerprint, 'period', report.period)
  redis.call('HSET', batch.hash, 'unique:' .. index, report.values)
end

local function find(step, values)
  local record = hashes.get(UNIQUE .. values, {'call', 'fingerprint', 'expires'})
  if record.expires and tonumber(record.expires) <= step.now then return unique.forget(step, values) end
  return record.call and record or nil
end

-- `source` is the hash with the result of the call `first`. A reply carries each result once, and a repeat whose
-- result does not fit is queued again.
local function answer_repeat(step, batch, index, lane, first, source)
  local sent = step.first_results or {bytes = 0, places = {}}
  step.first_results = sent
  if not sent.places[first] then
    if sent.bytes >= MOST_REPLY_BYTES then
      calls.requeue(step, batch.id, index, lane)
      return {verdict = 'wait'}
    end
    local result = redis.call('HGET', source, 'result')
    sent.places[first], sent.bytes = steps.attach(step, result), sent.bytes + #result
  end
  return {verdict = 'duplicate', first = first, result = sent.places[first]}
end

-- `report` is a `Reserve` of reports.py. Returns the `Answer` and, if the call must end here, why.
function unique.reserve(step, batch, index, lane, report)
  redis.call('HSET', batch.hash, 'has_unique', '1')
  batch.has_unique = true
  local first, held = unpack(redis.call('HMGET', batch.hash, 'first:' .. index, 'unique:' .. index))
  if first then return answer_repeat(step, batch, index, lane, first, HANDED .. first) end
  if held and held ~= report.values then give_up(step, batch, index, held) end
  local record = find(step, report.values)
  -- An operator's replay takes the place of the call that it runs again.
  local replaced = redis.call('HGET', batch.hash, 'replay_of')
  if record and record.call == replaced then record = unique.forget(step, report.values) end
  if not record then
    if not replaced and require('retention').is_spent(step, report.values) then
      return {verdict = 'ended'}, {status = 'lost', cause = 'doubt'}
    end
    take(batch, index, report)
    return {verdict = 'go'}
  end
  if record.call == calls.name(batch.id, index) then return {verdict = 'go'} end
  if record.fingerprint ~= report.fingerprint then
    return {verdict = 'ended'}, {status = 'invalid', cause = 'not_unique', reason = report.refusal}
  end
  if record.expires and redis.call('HEXISTS', UNIQUE .. report.values, 'result') == 0 then
    return {verdict = 'ended'}, {status = 'invalid', cause = 'not_unique'}
  end
  if record.expires then return answer_repeat(step, batch, index, lane, record.call, UNIQUE .. report.values) end
  calls.set_state(batch.id, index, {state = 'awaiting_first', first = record.call, values = report.values, lane = lane})
  redis.call('RPUSH', REPEATS .. record.call, calls.name(batch.id, index))
  return {verdict = 'wait'}
end

-- The call's body begins. Adds its values to `run`, which a witness remembers.
function unique.note_begun(batch, index, run)
  local values = redis.call('HGET', batch.hash, 'unique:' .. index)
  if not values then return end
  redis.call('HSET', UNIQUE .. values, 'began', '1')
  run.unique, run.unique_for = values, tonumber(redis.call('HGET', UNIQUE .. values, 'period'))
end

-- The call will be tried again, and no attempt so far has had an effect.
function unique.note_harmless(batch, index)
  local values = redis.call('HGET', batch.hash, 'unique:' .. index)
  if values then redis.call('HDEL', UNIQUE .. values, 'began') end
end

-- `results` is as settling.settle takes it. A runner reports each such call alone.
function unique.settle(step, batch, results)
  local firsts = batches.values(batch, 'first:', results.indexes)
  for position, values in ipairs(batches.values(batch, 'unique:', results.indexes)) do
    local index = results.indexes[position]
    redis.call('HDEL', batch.hash, 'unique:' .. index, 'first:' .. index)
    if firsts[position] then drop_reader(firsts[position]) end
    if values then
      local record = hashes.get(UNIQUE .. values, {'began', 'period'})
      local result = results.each and results.each[position] or results.chunk
      local is_free = results.status ~= 'lost' and not results.in_doubt and (results.frees or not record.began)
      if is_free then
        unique.forget(step, values)
      else
        redis.call('HSET', UNIQUE .. values, 'result', result, 'expires', step.now + record.period)
        sizes.add('unique_results', #result)
        timers.set_expiry(step, 'unique', values, step.now + record.period)
        if batch.identity then
          redis.call('HSET', UNIQUE .. values, 'identity', batch.identity)
          redis.call('SADD', OF_IDENTITY .. batch.identity, values)
        end
      end
      -- That another batch was cancelled is no answer to a repeat.
      local answers_repeats = not (is_free and results.status == 'cancelled')
      release_repeats(step, calls.name(batch.id, index), answers_repeats and result, values)
    end
  end
end

-- Removes a page of the results that are kept for an identity. Returns whether any remain.
function unique.erase(identity, most)
  for _, values in ipairs(redis.call('SPOP', OF_IDENTITY .. identity, most)) do drop_result(values) end
  return redis.call('EXISTS', OF_IDENTITY .. identity) == 1
end

-- Drops the result of a call that ended before that time. Returns whether it did.
function unique.prune(values, before)
  local record = hashes.get(UNIQUE .. values, {'expires', 'period'})
  return record.expires and record.expires - record.period < before and drop_result(values)
end

return unique
