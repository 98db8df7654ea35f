-- Decides, in one exchange, whether calls that may not repeat can start, and notes those that do.
-- Calls of an idempotent tool never come here.
local steps = require('steps')
local doubt = require('doubt')
local server = require('server')

local starts = {}

-- The record that the other functions take. `joined` is the runner's turn, while it is a newcomer.
function starts.new(step, facts, joined)
  local paused = facts.inquiry or server.lacks_replica(step, facts)
    or (facts.paused_until and tonumber(facts.paused_until) > step.now)
  -- Only batches with a root turn above `floor` may start such calls.
  local floor = paused and math.huge or joined
  return {facts = facts, paused = paused, floor = floor, runs = steps.as_pruned(step, {}), any = false}
end

function starts.must_wait(record, batch)
  return record.floor and batch.root_turn <= record.floor
end

-- Ends those of the calls that may have run before. Returns the others.
function starts.screen(step, record, batch, indexes)
  local sure, unsure, cause = doubt.screen(step, record.facts, batch, indexes)
  if #unsure > 0 then require('settling').end_calls(step, batch, unsure, {status = 'lost', cause = cause}) end
  return sure
end

-- For calls that are screened later, once they have their unique values.
function starts.doubts_any(step, record, batch, indexes)
  local _, unsure = doubt.screen(step, record.facts, batch, indexes)
  return #unsure > 0
end

-- Returns the run that the runner will remember as a witness.
function starts.note(record, batch, indexes)
  local run = doubt.describe_run(batch, indexes)
  if batch.key then redis.call('HSET', batch.hash, 'began', '1') end
  -- A Redis that keeps every write can lose some only by a failover.
  if not record.facts.durable or record.facts.replicas ~= '0' then record.runs[#record.runs + 1] = run end
  record.any = true
  return run
end

-- A notice can bring a note from inquiries.tell_a_witness, which the runner remembers along with its runs.
function starts.add_notes(record, notices)
  for _, notice in ipairs(notices) do
    if notice.note then record.runs[#record.runs + 1], record.any, notice.note = notice.note, true, nil end
  end
end

return starts
