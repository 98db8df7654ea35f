-- Describes approvals for Python.
local steps = require('steps')
local hashes = require('hashes')
local index = require('approval_index')
local records = require('approval_records')
local votes = require('votes')

local reading = {}

local MOST_SIMILAR, SIMILAR_WITHIN = 5, 30 * 24 * 3600 * 1000

-- Whether Redis may have lost a decision on it, and with that the run of its call.
function reading.is_in_doubt(approval)
  return approval.status == 'pending' and tonumber(approval.order) <= require('doubt').last_doubted_order()
end

-- Other requests for the same call, newest first.
local function find_similar(approval)
  local found = {}
  for _, listing in ipairs(approval.facets.call and {'pending', 'history'} or {}) do
    local key = index.key(listing, 'call=' .. approval.facets.call)
    for _, id in ipairs(redis.call('ZREVRANGE', key, 0, MOST_SIMILAR)) do
      if id ~= approval.id and #found < MOST_SIMILAR then
        local other = hashes.get(records.key(id), {'batch', 'index', 'status', 'requested', 'outcome', 'owner'})
        other.id = id
        if math.abs(other.requested - approval.requested) <= SIMILAR_WITHIN then found[#found + 1] = other end
      end
    end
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
  approval.similar, approval.in_doubt = find_similar(approval), reading.is_in_doubt(approval)
  if decider then
    approval.bar, approval.has_voted = votes.find_bar(approval, decider), votes.has_voted(approval, decider)
  end
  approval.facets = nil
  return approval, bytes
end

return reading
