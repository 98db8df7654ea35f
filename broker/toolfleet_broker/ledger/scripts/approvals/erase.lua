#!lua flags=allow-oom
-- Removes an identity's name and arguments from some of its approvals, with all that could quote them:
-- reasons, notes and results. Who decided, and when, stays, unless it was that identity.
-- In:  identity (its digest).
-- Out: count, and `more` unless none was left.
local steps = require('steps')
local approvals = require('approvals')
local cancelling = require('cancelling')
local index = require('approval_index')
local permissions = require('permissions')
local records = require('approval_records')

local PAGE = 20

local function erase(step, approval, identity)
  permissions.withdraw(step, approval)
  index.remove(approval)
  local dropped = {'request', 'arguments', 'secrets', 'edited', 'summary', 'reason', 'digest', 'permission'}
  for number, vote in ipairs(approval.votes) do
    dropped[#dropped + 1] = 'vote:' .. number
    if vote.who == identity then
      if vote.by == approval.by then dropped[#dropped + 1] = 'by' end
      vote.by, vote.who = nil, nil
    end
  end
  redis.call('HDEL', records.key(approval.id), unpack(dropped))
  local votes = #approval.votes > 0 and approval.votes
  records.update(approval, {erased = step.stamp, facets = {roles = approval.facets.roles}, votes = votes})
  index.add(approval)
end

return steps.write(function(step, request)
  local facet = 'identity=' .. request.identity
  local pending = redis.call('ZRANGE', index.key('pending', facet), 0, 0)[1]
  if pending then
    local batch = records.load(pending).batch
    approvals.cancel(step, pending, 'cancelled')
    cancelling.cancel(step, batch, 'cancelled')
    return {more = true}
  end
  local ids = redis.call('ZRANGE', index.key('history', facet), 0, PAGE - 1)
  for _, id in ipairs(ids) do erase(step, records.load(id), request.identity) end
  if #ids > 0 then approvals.announce('erased') end
  return {count = #ids, more = #ids > 0}
end)
