-- Remembered approvals. An approval whose terms allow it has a `permission`: a digest of its tool, identity,
-- session and terms. While that is granted, later requests with the same digest are approved at once.
local steps = require('steps')
local index = require('approval_index')
local records = require('approval_records')
local timers = require('timers')

local permissions = {}

-- The id of the approval that granted each permission.
local GRANTED = steps.PREFIX .. 'permissions'
local LIFE = 24 * 3600 * 1000

-- Owners choose their own identities and sessions, so they never share a permission.
local function name_of(approval)
  return approval.permission .. (approval.owner or '')
end

-- Ends the permission that this approval granted. Returns whether it stood.
function permissions.withdraw(step, approval)
  if not approval.facets.permission then return false end
  redis.call('HDEL', GRANTED, name_of(approval))
  timers.clear_expiry('permission', approval.id)
  records.update(approval, {remembered_until = math.min(step.now, tonumber(approval.remembered_until))})
  index.change_facets(approval, {permission = false})
  return true
end

function permissions.forget(step, id)
  local approval = records.load(id)
  if approval then permissions.withdraw(step, approval) end
end

function permissions.grant(step, approval)
  local earlier = redis.call('HGET', GRANTED, name_of(approval))
  if earlier then permissions.forget(step, earlier) end
  redis.call('HSET', GRANTED, name_of(approval), approval.id)
  records.update(approval, {remembered_until = step.now + math.min(LIFE, tonumber(approval.retention))})
  index.change_facets(approval, {permission = 'granted'})
  timers.set_expiry(step, 'permission', approval.id, approval.remembered_until)
end

-- Not if Redis has lost writes since it was granted, as its revocation may be among them.
function permissions.stands(step, approval)
  return tonumber(approval.remembered_until) > step.now
    and tonumber(approval.closed) > require('doubt').last_doubted_order()
end

-- The earlier approval that lets this one through, or nil.
function permissions.find(step, approval)
  local id = approval.permission and redis.call('HGET', GRANTED, name_of(approval))
  local earlier = id and records.load(id)
  if not earlier then return nil end
  if permissions.stands(step, earlier) then return earlier end
  permissions.withdraw(step, earlier)
end

return permissions
