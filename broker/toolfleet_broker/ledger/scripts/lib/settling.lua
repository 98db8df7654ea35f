-- Gives calls their results. Every way for a call to end comes through `settle`.
-- Results are appended in chunks, and the chunk that completes the count finishes the batch.
local hashes = require('hashes')
local batches = require('batches')
local listings = require('listings')
local pushes = require('pushes')
local retention = require('retention')
local timers = require('timers')

local settling = {}

local FIELDS_OF_ALL = {'call:', 'state:'}
local FIELDS_OF_SOME = {'call:', 'state:', 'log:', 'grant:', 'progress:', 'children:'}

function settling.finish(step, batch)
  listings.finish_batch(step, batch.id)
  if batch.chunks > 1 then require('partial').remove(step, batch.id) end
  if batch.deadline then timers.clear('deadline', batch.id) end
  if batch.followups then
    for _, name in ipairs(hashes.list(batch.followups)) do require('followups').start(step, batch, name) end
  else
    retention.start(step, batch)
  end
  if batch.parent then require('followups').finish(step, batch.parent) end
end

local function tell_clients(step, batch, chunk)
  if not batches.is_finished(batch) then return pushes.add(step, batch.streams, batch.id) end
  if not batch.watchers then return end
  local chunks
  if batch.bytes <= pushes.MOST_BYTES then
    chunks = batch.chunks == 1 and {chunk} or require('reading').chunks(step, batch, 0)
  end
  pushes.add(step, batch.watchers, batch.id, chunks)
end

-- A batch that a call submitted ends with the attempt that submitted it, unless that one succeeded.
function settling.orphan_children(step, batch, indexes)
  for _, children in ipairs(batches.values(batch, 'children:', indexes)) do
    for _, child in ipairs(hashes.list(children)) do timers.set('orphan', child, step.now) end
  end
end

local function drop_calls(batch, indexes, kinds)
  local fields, count = {}, #indexes
  for number = 1, #kinds do
    for position = 1, count do fields[(number - 1) * count + position] = kinds[number] .. indexes[position] end
  end
  redis.call('HDEL', batch.hash, unpack(fields))
end

-- `results` has the `indexes` of the calls, their shared `status` and their `chunk`, and from `end_calls`
-- also `in_doubt`, and `each` ending apart: in a batch with unique values, one for each call.
-- `simple` and `frees` are as in `Finish` of reports.py.
-- `batch` is from batches.load, and is brought up to date.
function settling.settle(step, batch, results)
  local indexes, chunk = results.indexes, results.chunk
  if results.status ~= 'ok' then settling.orphan_children(step, batch, indexes) end
  if results.status ~= 'ok' or not results.simple then require('aftermath').of_settling(step, batch, results) end
  if batch.has_unique then require('unique').settle(step, batch, results) end
  if not results.simple then require('approval_outcomes').record(step, batch, results) end
  drop_calls(batch, indexes, results.simple and FIELDS_OF_ALL or FIELDS_OF_SOME)
  batch.settled, batch.chunks, batch.bytes = batch.settled + #indexes, batch.chunks + 1, batch.bytes + #chunk
  redis.call('HSET', batch.hash, batches.chunk_field(batch.chunks), chunk, 'settled', hashes.digits(batch.settled),
    'chunks', hashes.digits(batch.chunks), 'bytes', hashes.digits(batch.bytes))
  -- Results take the place of arguments, so the larger of the two stands for the batch's size.
  if batch.bytes >= batches.LARGE_BYTES then redis.call('ZADD', batches.LARGE, 'GT', batch.bytes, batch.id) end
  if batch.owner then hashes.count(batches.OWNERS, batch.owner, -#indexes) end
  tell_clients(step, batch, chunk)
  if batches.is_finished(batch) then
    settling.finish(step, batch)
  elseif batch.chunks == 1 then
    require('partial').add(step, batch.id)
  end
end

-- Ends calls that no runner reports on. `why` is {status, cause, reason}. Only the facts are stored, each as
-- an `Ending` of results.py, which words them.
function settling.end_calls(step, batch, indexes, why)
  local states, logs = batches.values(batch, 'state:', indexes), batches.values(batch, 'log:', indexes)
  local endings, in_doubt = {}, require('doubt').may_have_lost_runs(step, batch)
  local shared
  for position, index in ipairs(indexes) do
    local state = states[position] and cjson.decode(states[position]) or {}
    local log, running_since = logs[position] or nil, state.state == 'running' and state.since or nil
    -- Calls with no past share an ending, or cancelling a queue that fills Redis would take more room than it frees.
    local may_share = not (log or running_since or batch.has_unique)
    if may_share and shared then
      shared.alike = shared.alike or {}
      table.insert(shared.alike, index)
    else
      endings[#endings + 1] = {
        index = index, status = why.status, cause = why.cause, reason = why.reason, at = step.stamp, log = log,
        running_since = running_since, in_doubt = in_doubt or nil,
      }
      if may_share then shared = endings[#endings] end
    end
  end
  for position, ending in ipairs(endings) do endings[position] = cjson.encode(ending) end
  settling.settle(step, batch, {
    indexes = indexes, status = why.status, chunk = table.concat(endings, ','), each = endings, in_doubt = in_doubt,
  })
end

return settling
