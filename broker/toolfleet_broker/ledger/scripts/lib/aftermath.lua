-- What is kept, counted and announced of calls that were gated or did not end `ok`. No other call comes here.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local catalog = require('catalog')
local counts = require('counts')
local deaths = require('deaths')
local events = require('events')
local failures = require('failures')
local lanes = require('lanes')
local listings = require('listings')
local timers = require('timers')
local waiting = require('waiting')

local aftermath = {}

-- Each call as {index, tool}. Nil for a check or a follow-up, which are no user's calls.
local function name_calls(batch, indexes)
  local tools, tool_of = unpack(redis.call('HMGET', batch.hash, 'tools', 'tool_of'))
  if not tools then return nil end
  tools = cjson.decode(tools)
  local calls = {}
  for position, index in ipairs(indexes) do
    calls[position] = {index = index, tool = listings.tool_at(tools, tool_of, index)}
  end
  return calls
end

local function announce(step, batch, status, call)
  local tool = status ~= 'invalid' and call.tool or events.name_tool(call.tool)
  events.emit(step, 'call.settled', {batch_id = batch.id, index = call.index, tool = tool, status = status})
end

local function record_failures(step, batch, status, calls, chunk)
  local counted_as = {}
  for _, call in ipairs(calls) do
    -- A model can make up any number of names, and each would be a metric for good.
    counted_as[call.tool] = counted_as[call.tool] or catalog.has(call.tool) and call.tool or counts.UNKNOWN_TOOL
    counts.add(step, counted_as[call.tool], 'e ' .. status, 1)
    announce(step, batch, status, call)
  end
  failures.keep(step, batch, status, calls, chunk)
end

-- No worker saw these end. `step.lost` goes into an exchange's reply, as the `LostCalls` of lost.py.
local function note_lost(step, batch, calls)
  local lost = {batch = batch.id, options = steps.attach(step, redis.call('HGET', batch.hash, 'options')), calls = {}}
  for position, call in ipairs(calls) do lost.calls[position] = {index = call.index, tool = call.tool} end
  step.lost = step.lost or {}
  table.insert(step.lost, lost)
end

local function of_failed(step, batch, results)
  local indexes, status, states = results.indexes, results.status, {}
  for position, encoded in ipairs(batches.values(batch, 'state:', indexes)) do
    local state = encoded and cjson.decode(encoded) or {}
    states[position] = state
    if state.state == 'retrying' then
      waiting.end_back_off(select(2, lanes.split(state.lane)), batch.id .. ':' .. indexes[position])
    end
  end
  local calls = name_calls(batch, indexes)
  if not calls then return end
  local stored, grants = batches.values(batch, 'call:', indexes), batches.values(batch, 'grant:', indexes)
  local workers = {}
  for position, state in ipairs(states) do
    local call = calls[position]
    call.call, call.grant, call.in_doubt = stored[position], grants[position], results.in_doubt or nil
    -- Its `unique_by` values stay taken, which says that its effect is unknown.
    call.holds_values = batch.has_unique and not results.frees
      and redis.call('HEXISTS', batch.hash, 'unique:' .. call.index) == 1 or nil
    if state.runner then
      workers[state.runner] = workers[state.runner] or deaths.worker_name(state.runner)
      call.worker = workers[state.runner]
      if status == 'lost' then deaths.count_lost(state.runner) end
    end
  end
  -- The ledger has no start of a call that may have run, and without one its key would go with the batch.
  if results.in_doubt and batch.key and not require('retention').is_spent(step, batch.key) then
    redis.call('HSET', batch.hash, 'began', '1')
  end
  if status == 'lost' and results.each then note_lost(step, batch, calls) end
  record_failures(step, batch, status, calls, {number = batch.chunks + 1, text = results.chunk})
end

-- A grant has the arguments that its call ran with, and stays as long as the batch.
local function of_succeeded(step, batch, results)
  local gated = {}
  for position, grant in ipairs(batches.values(batch, 'grant:', results.indexes)) do
    if grant then
      gated[#gated + 1] = results.indexes[position]
      redis.call('HSET', batch.hash, 'granted:' .. results.indexes[position], grant)
    end
  end
  for _, call in ipairs(#gated > 0 and name_calls(batch, gated) or {}) do announce(step, batch, 'ok', call) end
end

-- `results` is as settling.settle takes it. Call it while the calls' fields are still there.
function aftermath.of_settling(step, batch, results)
  if results.status == 'ok' then of_succeeded(step, batch, results) else of_failed(step, batch, results) end
end

-- The same for the next page of the calls that the producer answered itself. See labels.py.
function aftermath.of_refusals(step, id)
  local batch = {id = id, hash = batches.key(id)}
  local number = redis.call('HGET', batch.hash, 'refusals')
  if not number then return end
  local page = cjson.decode(redis.call('HGET', batch.hash, 'refusals:' .. number))
  local calls = name_calls(batch, page.indexes)
  for position, call in ipairs(batches.values(batch, 'refused:', page.indexes)) do
    calls[position].call, calls[position].is_old = call, page.is_old
  end
  redis.call('HDEL', batch.hash, 'refusals:' .. number, unpack(batches.fields('refused:', page.indexes)))
  local chunk = {number = page.chunk, text = redis.call('HGET', batch.hash, batches.chunk_field(page.chunk))}
  local record = page.is_old and failures.keep or record_failures
  record(step, batch, page.status, calls, chunk)
  step.effort = step.effort - #calls - 5
  if hashes.count(batch.hash, 'refusals', -1) > 0 then timers.set('refusals', id, step.now) end
end

-- Call it as a batch with such calls is stored. Many batches share a step, so past its effort they wait.
function aftermath.of_submission(step, id)
  if step.effort > 0 then aftermath.of_refusals(step, id) else timers.set('refusals', id, step.now) end
end

return aftermath
