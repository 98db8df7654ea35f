-- What approvals are found by. A listing, 'pending' or 'history', is a sorted set of ids scored by cursor.
-- It has one such set more for each facet: a tool's name, or "<kind>=<value>". approval_facets.py lists them.
local steps = require('steps')
local records = require('approval_records')
local sizes = require('sizes')

local index = {}

-- The values of the facet `roles` that are in use, from which a client picks those that a token may see.
index.AUDIENCES = steps.PREFIX .. 'approval-audiences'
-- Redis's own memory for an approval's small fields, and for its places in the listings.
local BYTES_AN_APPROVAL = 3000

function index.key(listing, facet)
  return steps.PREFIX .. listing .. (facet and ':' .. facet or '')
end

local function keys_of(approval)
  local listing = approval.status == 'pending' and 'pending' or 'history'
  local keys = {index.key(listing), index.key(listing, approval.tool), index.key(listing, 'batch=' .. approval.batch)}
  local function add(kind, value)
    if value then keys[#keys + 1] = index.key(listing, kind .. '=' .. value) end
  end
  add('owner', approval.owner)
  for kind, value in pairs(approval.facets) do add(kind, value) end
  if listing == 'history' then
    add('status', approval.status)
    for _, vote in ipairs(approval.votes) do add('by', vote.who) end
  end
  return keys
end

local function count_in_history(approval)
  local key, bytes = records.key(approval.id), BYTES_AN_APPROVAL
  local texts = {'request', 'arguments', 'edited'}
  for number = 1, #approval.votes do texts[#texts + 1] = 'vote:' .. number end
  for _, text in ipairs(texts) do bytes = bytes + redis.call('HSTRLEN', key, text) end
  records.update(approval, {bytes = bytes})
  sizes.add('history', bytes)
end

function index.add(approval)
  if approval.status ~= 'pending' then count_in_history(approval) end
  for _, key in ipairs(keys_of(approval)) do redis.call('ZADD', key, approval.closed or approval.order, approval.id) end
  redis.call('SADD', index.AUDIENCES, approval.facets.roles)
end

function index.remove(approval)
  if approval.bytes then sizes.add('history', -approval.bytes) end
  for _, key in ipairs(keys_of(approval)) do redis.call('ZREM', key, approval.id) end
  local audience = 'roles=' .. approval.facets.roles
  if redis.call('EXISTS', index.key('pending', audience), index.key('history', audience)) == 0 then
    redis.call('SREM', index.AUDIENCES, approval.facets.roles)
  end
end

-- Sets some of an approval's facets. False removes one.
function index.change_facets(approval, changes)
  index.remove(approval)
  for kind, value in pairs(changes) do approval.facets[kind] = value or nil end
  records.update(approval, {facets = approval.facets})
  index.add(approval)
end

return index
