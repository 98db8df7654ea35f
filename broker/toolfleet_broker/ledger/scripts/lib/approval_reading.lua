-- Describes approvals for Python.
local steps = require('steps')
local hashes = require('hashes')
local index = require('approval_index')
local passes = require('passes')
local records = require('approval_records')
local votes = require('votes')

local reading = {}

local MOST_SIMILAR = 5

-- Other requests for the same call, and its passes. Newest first.
local function find_similar(approval)
  if not approval.facets.call then return {} end
  local others = passes.find(approval.facets.identity, approval.facets.call)
  local most = #others + MOST_SIMILAR
  for _, listing in ipairs({'pending', 'history'}) do
    local key = index.key(listing, 'call=' .. approval.facets.call)
    for _, id in ipairs(redis.call('ZREVRANGE', key, 0, MOST_SIMILAR)) do
      if id ~= approval.id and #others < most then
        local other = hashes.get(records.key(id), {'batch', 'index', 'status', 'requested', 'outcome', 'owner'})
        other.id, others[#others + 1] = id, other
      end
    end
  end
  table.sort(others, function(one, other) return tonumber(one.requested) > tonumber(other.requested) end)
  local found = {}
  for _, other in ipairs(others) do
    local is_recent = math.abs(other.requested - approval.requested) <= passes.RECENT_MS
    if is_recent and #found < MOST_SIMILAR then found[#found + 1] = other end
  end
  return found
end

-- A `StoredApproval` of approvals.py and the size of its texts, or nil. With a decider, it says how they stand.
function reading.describe(step, id, decider)
  local approval, bytes = records.load(id), 0
  if not approval then return nil end
  local names = {'request', 'arguments', 'secrets', 'edited', 'summary'}
  for number = 1, #approval.votes do names[#names + 1] = 'vote:' .. number end
  for name, text in pairs(hashes.get(records.key(id), names)) do
    local vote = approval.votes[tonumber(string.match(name, '^vote:(%d+)$') or 0)]
    if vote then vote.remarks = steps.attach(step, text) else approval[name] = steps.attach(step, text) end
    bytes = bytes + #(text or '')
  end
  approval.similar, approval.in_doubt = find_similar(approval), records.is_in_doubt(approval)
  approval.grants_permission = approval.facets.permission and require('permissions').stands(step, approval)
  if decider then
    approval.bar, approval.has_voted = votes.find_bar(approval, decider), votes.has_voted(approval, decider)
  end
  approval.facets = nil
  return approval, bytes
end

return reading
