-- Who may vote on an approval, and when its votes are enough.
-- A decider is {who, roles, owner}, as `Decider` of approvals.py describes.
local records = require('approval_records')

local votes = {}

local function has_any(held, wanted)
  for _, role in ipairs(wanted) do
    for _, own in ipairs(held) do
      if own == role then return true end
    end
  end
  return false
end

-- Why the terms don't let this decider vote, as a `Bar` of approvals.py, or nil if they do.
function votes.find_bar(approval, decider)
  local terms, is_requester = records.terms(approval), decider.who == approval.facets.identity
  if terms.requester and is_requester then return nil end
  if terms.requester and not terms.needs_others then return 'requester_only' end
  if terms.needs_others and is_requester then return 'own_call' end
  -- Whoever submits chooses the identity, so that alone does not show who asked.
  if terms.needs_others and decider.owner and decider.owner == approval.owner then return 'own_batch' end
  for _, group in ipairs(terms.roles) do
    if not has_any(decider.roles or {}, group) then return 'role' end
  end
end

function votes.has_voted(approval, decider)
  for _, vote in ipairs(approval.votes) do
    if vote.who == decider.who and not vote.void then return true end
  end
  return false
end

-- Returns whether the votes that stand meet the terms, and whether each of them asked to be remembered.
function votes.tally(approval)
  local terms, confirmed, others, remember = records.terms(approval), false, 0, true
  for _, vote in ipairs(approval.votes) do
    if not vote.void then
      if terms.requester and vote.who == approval.facets.identity then confirmed = true else others = others + 1 end
      remember = remember and vote.remember
    end
  end
  local needed = terms.requester and not terms.needs_others and 0 or terms.approvals
  return others >= needed and (confirmed or not terms.requester), remember
end

return votes
