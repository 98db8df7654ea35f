#!lua flags=allow-oom
-- Records a vote, and closes the approval if the vote denies it or meets its terms.
-- In:  a `Decision` of approvals.py.
-- Out: approval, as it now stands, unless there is none, replicas (to confirm it), and an outcome:
--   counted   the vote is recorded, or this decider's approval stood already
--   barred    the terms don't let this decider vote; the approval's `bar` says why
--   closed    a decision, an expiry or a cancellation came first
--   stale     the arguments have been edited since the decider saw them
--   in_doubt  Redis may have lost an earlier decision, and this one has no `confirm`
local steps = require('steps')
local approvals = require('approvals')
local consumers = require('consumers')
local index = require('approval_index')
local reading = require('approval_reading')
local records = require('approval_records')
local server = require('server')
local votes = require('votes')

local MOST_SKIPPED = 10000000

local function add_vote(step, approval, decision)
  local vote = decision.vote
  vote.at, vote.who, vote.roles = step.stamp, decision.decider.who, decision.decider.roles
  -- An editor may be outside the terms that their own edit brings.
  vote.void = votes.find_bar(approval, decision.decider) and true
  table.insert(approval.votes, vote)
  records.update(approval, {votes = approval.votes, ['vote:' .. #approval.votes] = steps.text(decision.remarks)})
end

local function apply_edit(step, approval, edit)
  for _, vote in ipairs(approval.votes) do vote.void = true end
  -- A voter may have seen an edit that Redis lost, so the clock picks a number that this one did not have.
  local skipped = records.is_in_doubt(approval) and step.now % MOST_SKIPPED or 0
  records.update(approval, {
    revision = approval.revision + 1 + skipped, edits = (approval.edits or 0) + 1,
    terms = edit.terms, edited = steps.text(edit.arguments),
    secrets = steps.text(edit.secrets), grant = steps.text(edit.grant), request = steps.text(edit.request),
    expires = edit.ttl and math.min(step.now + edit.ttl, tonumber(approval.expires)),
  })
  index.change_facets(approval, edit.facets)
  approvals.set_timer(step, approval)
end

local function approve(step, approval, decision)
  local in_doubt = records.is_in_doubt(approval)
  if decision.revision ~= approval.revision then return 'stale' end
  if in_doubt and not decision.confirm then return 'in_doubt' end
  if decision.edit then apply_edit(step, approval, decision.edit) end
  if not votes.has_voted(approval, decision.decider) then add_vote(step, approval, decision) end
  local enough, remember = votes.tally(approval)
  if not enough then
    consumers.pass_on(approval)
    approvals.announce('voted')
    return 'counted'
  end
  if in_doubt then require('doubt').confirm_call(step, approval.batch, approval.index) end
  local grant = redis.call('HGET', records.key(approval.id), 'grant') or steps.text(decision.grant)
  approvals.approve(step, approval, decision.vote.by, decision.reason, grant)
  if remember and approval.permission and approval.revision == 0 then require('permissions').grant(step, approval) end
  return 'counted'
end

local function decide(step, approval, decision)
  for _, vote in ipairs(approval.votes) do
    if vote.id == decision.vote.id then return 'counted' end
  end
  local is_open = approval.status == 'pending' and not approvals.close_if_late(step, approval)
  if votes.find_bar(approval, decision.decider) then
    if is_open then consumers.pass_on(approval) end
    return 'barred'
  end
  if not is_open then return 'closed' end
  if decision.vote.decision == 'approve' then return approve(step, approval, decision) end
  add_vote(step, approval, decision)
  approvals.deny(step, approval, decision.vote.by, decision.reason)
  return 'counted'
end

return steps.write(function(step, decision)
  local approval = records.load(decision.id)
  if not approval then return {} end
  local outcome = decide(step, approval, decision)
  return {
    outcome = outcome, approval = reading.describe(step, decision.id, decision.decider),
    replicas = server.replicas_to_confirm(step),
  }
end)
