-- Applies what a runner says of the calls that it has. reports.py defines each kind of report.
--
-- The fence: a report counts only if every call in it is still claimed by this runner, under the exchange
-- that the report names. So a late or a repeated report changes nothing.
local steps = require('steps')
local batches = require('batches')
local lanes = require('lanes')
local pushes = require('pushes')
local runners = require('runners')
local settling = require('settling')

local reports = {}

-- What each kind does to calls whose batch goes on. `reading` is the state of `reports.apply`, and `claim` is
-- that of the report's first call. One that asks a question returns the answers, by index.
local ACTIONS = {}

function ACTIONS.finish(step, _, report, batch)
  report.chunk, report.summary = steps.text(report.results), report.summary and steps.text(report.summary)
  settling.settle(step, batch, report)
end

function ACTIONS.retry(step, _, report, batch, claim)
  local index, lane = report.indexes[1], claim.lane
  local kind, tool = lanes.split(lane)
  -- A check or a follow-up keeps its lane, so that nothing can turn it into a run of a tool's body.
  if kind == 'call' or kind == 'suspect' then lane = lanes.name(report.suspect and 'suspect' or 'call', tool) end
  settling.orphan_children(step, batch, report.indexes)
  redis.call('HSET', batch.hash, 'log:' .. index, steps.text(report.log))
  redis.call('HDEL', batch.hash, 'progress:' .. index)
  if report.harmless then require('unique').note_harmless(batch, index) end
  require('calls').back_off(step, batch.id, index, lane, report.delay)
end

function ACTIONS.pause(step, reading, report, batch, claim)
  local index = report.indexes[1]
  redis.call('HSET', batch.hash, 'log:' .. index, steps.text(report.log))
  require('approvals').request(step, batch, index, claim.lane, report.approval)
  -- Without `starts` the report is made for a retired runner, so another is the witness.
  local note = {asked = require('doubt').name_request(batch, index)}
  require('inquiries').tell_a_witness(step, note, reading.starts and reading.runner)
end

function ACTIONS.release(step, _, report, batch, claim)
  require('calls').requeue(step, batch.id, report.indexes[1], claim.lane)
end

function ACTIONS.progress(_, _, report, batch)
  redis.call('HSET', batch.hash, 'progress:' .. report.indexes[1], steps.text(report.progress))
end

function ACTIONS.begin(step, reading, report, batch, claim)
  return require('beginning').begin(step, reading, report, batch, claim)
end

function ACTIONS.reserve(step, reading, report, batch, claim)
  local index = report.indexes[1]
  local answer, why = require('unique').reserve(step, batch, index, claim.lane, report)
  if why then settling.end_calls(step, batch, {index}, why) end
  -- A call in doubt ends only once it has its values, so that they stay taken.
  if answer.verdict == 'go' and not claim.idempotent then
    if #require('starts').screen(step, reading.starts, batch, {index}) == 0 then answer = {verdict = 'ended'} end
  end
  return {[index] = answer}
end

local ENDS_CLAIM = {finish = true, retry = true, pause = true, release = true}
local ASKS = {begin = true, reserve = true}
local TAKES_BACK = {wait = true, ended = true}

-- The stored claims of all the calls that are reported on, by name, read in one command.
local function read_claims(runner, list)
  local names, count, stored = {}, 0, {}
  for number = 1, #list do
    local report = list[number]
    local prefix, indexes = report.batch .. ':', report.indexes
    for position = 1, #indexes do names[count + position] = prefix .. indexes[position] end
    report.before, count = count, count + #indexes
  end
  local claims = redis.call('HMGET', runners.claims_key(runner), unpack(names))
  for position = 1, count do stored[names[position]] = claims[position] end
  return stored, names
end

local function name_of(reading, report, position)
  return reading.names[report.before + position]
end

-- The claim of one of the report's calls, or nil if that does not pass the fence.
local function standing_claim(step, reading, report, position)
  local encoded = reading.stored[name_of(reading, report, position)]
  if not encoded then return nil end
  local claim = steps.decode_shared(step, encoded)
  return claim.exchange == report.exchange and claim or nil
end

local function hung_name(reading, report)
  return name_of(reading, report, 1) .. ' ' .. report.exchange
end

local function leave_bucket(step, reading, report, name, bucket)
  local limits = require('limits')
  if report.hung then
    return redis.call('HSET', runners.hung_key(reading.runner), hung_name(reading, report), bucket)
  end
  if not report.ran then limits.refund(bucket, name, report.exchange) end
  limits.vacate(step, bucket)
end

local function end_hung(step, reading, report)
  local key, name = runners.hung_key(reading.runner), hung_name(reading, report)
  local bucket = redis.call('HGET', key, name)
  if not bucket then return end
  redis.call('HDEL', key, name)
  require('limits').vacate(step, bucket)
end

local function end_claim(step, reading, report, position)
  local name, stored, ended = name_of(reading, report, position), reading.stored, reading.ended
  local bucket = steps.decode_shared(step, stored[name] or '{}').bucket
  stored[name], ended[#ended + 1] = false, name
  if bucket then leave_bucket(step, reading, report, name, bucket) end
end

local function is_revoked(batch, index)
  return batch.has_revoked and redis.call('HEXISTS', batch.hash, 'revoked:' .. index) == 1
end

-- A revoked call goes no further than the attempt that it was in.
local function end_revoked(step, batch, report)
  local index = report.indexes[1]
  redis.call('HDEL', batch.hash, 'state:' .. index)
  if report.log then redis.call('HSET', batch.hash, 'log:' .. index, steps.text(report.log)) end
  local cause = redis.call('HGET', batch.hash, 'revoked:' .. index)
  settling.end_calls(step, batch, report.indexes, {status = 'cancelled', cause = cause})
end

-- The report's batch, unless it is gone or cancelled.
local function batch_of(reading, report)
  local batch = reading.batches[report.batch] or batches.load(report.batch)
  reading.batches[report.batch] = batch
  return batch and not batch.cancelled and batch or nil
end

local function act(step, reading, report, batch, claim)
  if report.kind ~= 'finish' then pushes.add(step, batch.streams, batch.id) end
  return ACTIONS[report.kind](step, reading, report, batch, claim)
end

-- Of the reports that ask nothing, only results have several calls. Those may be of several tools.
local function apply_statement(step, reading, report)
  local count, claim = #report.indexes, nil
  for position = count, 1, -1 do
    claim = standing_claim(step, reading, report, position)
    if not claim then return end
  end
  local batch, ends_claim = batch_of(reading, report), ENDS_CLAIM[report.kind]
  if batch and (report.kind == 'finish' or not is_revoked(batch, report.indexes[1])) then
    act(step, reading, report, batch, claim)
  elseif batch and ends_claim then
    end_revoked(step, batch, report)
  end
  for position = 1, ends_claim and count or 0 do end_claim(step, reading, report, position) end
end

-- Each call gets its own answer. One that is the runner's no more, or is cancelled, is told to stop.
local function apply_question(step, reading, report)
  local asked, batch, claim = report.indexes, batch_of(reading, report), nil
  report.indexes = {}
  for position, index in ipairs(batch and asked or {}) do
    local standing = not is_revoked(batch, index) and standing_claim(step, reading, report, position)
    if standing then claim, report.indexes[#report.indexes + 1] = standing, index end
  end
  local answers = claim and act(step, reading, report, batch, claim) or {}
  for position, index in ipairs(asked) do
    local answer = answers[index] or {verdict = 'stop'}
    if TAKES_BACK[answer.verdict] then end_claim(step, reading, report, position) end
    reading.answers[#reading.answers + 1] = {
      batch = report.batch, index = index, exchange = report.exchange, verdict = answer.verdict,
      first = answer.first or nil, result = answer.result or nil,
    }
  end
end

-- Returns an `Answer` of runners.py for each call that asks something. Those need `starts`, from starts.new.
function reports.apply(step, runner, list, starts)
  if #list == 0 then return {} end
  local stored, names = read_claims(runner, list)
  local reading = {
    runner = runner, starts = starts, stored = stored, names = names, batches = {}, running = {}, ended = {},
    answers = {},
  }
  for number = 1, #list do
    local report = list[number]
    if ASKS[report.kind] then
      apply_question(step, reading, report)
    elseif report.kind == 'body_ended' then
      end_hung(step, reading, report)
    else
      apply_statement(step, reading, report)
    end
  end
  if #reading.ended > 0 then redis.call('HDEL', runners.claims_key(runner), unpack(reading.ended)) end
  return steps.as_pruned(step, reading.answers)
end

return reports
