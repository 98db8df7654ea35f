#!lua flags=allow-oom
-- Records a decision, unless another decision, an expiry or a cancellation came first.
-- In:  a `Decision` of approvals.py.
-- Out: approval, as it now stands, unless there is none.
local steps = require('steps')
local approvals = require('approvals')
local batches = require('batches')
local cancelling = require('cancelling')

local function decide(step, approval, decision)
  local batch = batches.load(approval.batch)
  if not batch or batch.cancelled then
    approvals.cancel(step, approval.id, batch and batch.cancelled or 'gone')
  elseif batches.is_past_deadline(step, batch) then
    approvals.cancel(step, approval.id, 'deadline')
    cancelling.cancel_at_deadline(step, batch.id)
  elseif tonumber(approval.expires) <= step.now then
    approvals.expire(step, approval.id)
  elseif decision.grant then
    local edited = decision.edited and steps.text(decision.edited)
    approvals.approve(step, approval, decision.by, decision.reason, steps.text(decision.grant), edited)
  else
    approvals.deny(step, approval, decision.by, decision.reason)
  end
end

return steps.write(function(step, decision)
  local approval = approvals.load(decision.id)
  if approval and approval.status == 'pending' then decide(step, approval, decision) end
  return {approval = approvals.describe(step, decision.id)}
end)
