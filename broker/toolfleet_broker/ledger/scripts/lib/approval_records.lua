-- An approval's hash. Beside the small fields below, it has texts that only Python reads: `request`,
-- `arguments`, `secrets`, `edited`, `grant`, `summary`, and a `vote:<number>` for each vote. lib/consumers.lua
-- keeps `offered` there too, and lib/approvals.lua `reminder` and `last_post`, for the webhook.
local steps = require('steps')
local hashes = require('hashes')

local records = {}

local APPROVAL = steps.PREFIX .. 'approval:'
local FIELDS = {
  'status', 'batch', 'index', 'tool', 'owner', 'requested', 'expires', 'retention', 'order', 'digest', 'terms',
  'facets', 'votes', 'revision', 'closed', 'decided', 'by', 'reason', 'cause', 'outcome', 'finished', 'permission',
  'remembered_until', 'remembered_from', 'erased', 'bytes', 'doubted', 'edits',
}

function records.key(id)
  return APPROVAL .. id
end

-- The approval's small fields by name, with its `id`. Nil if there is no such approval.
function records.load(id)
  local approval = hashes.get(APPROVAL .. id, FIELDS)
  if not approval.status then return nil end
  approval.id, approval.revision = id, tonumber(approval.revision or 0)
  approval.facets, approval.votes = cjson.decode(approval.facets), hashes.list(approval.votes)
  return approval
end

-- Stores fields, and brings `approval` up to date. Tables are stored as JSON.
function records.update(approval, fields)
  local flat = {}
  for name, value in pairs(fields) do
    if value then
      approval[name], flat[#flat + 1] = value, name
      if type(value) == 'number' then value = hashes.digits(value) end
      flat[#flat + 1] = type(value) == 'table' and cjson.encode(value) or value
    end
  end
  redis.call('HSET', APPROVAL .. approval.id, unpack(flat))
end

-- Whether Redis may have lost a decision on its call, and with that a run. It is `doubted` if that was known as it
-- was requested, or held as it was closed.
function records.is_in_doubt(approval)
  return approval.status == 'pending'
    and (approval.doubted == '1' or tonumber(approval.order) <= require('doubt').last_doubted_order())
end

-- `ApprovalTerms` of the registry's verdicts.py. An approval that format 1 stored has the plain ones.
function records.terms(approval)
  local terms = cjson.decode(approval.terms or '{}')
  terms.roles, terms.approvals = terms.roles or {}, terms.approvals or 1
  terms.needs_others = #terms.roles > 0 or terms.approvals > 1
  return terms
end

return records
