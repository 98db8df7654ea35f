#!lua flags=allow-oom
-- Records an action that takes other scripts to carry out.
-- In:  an `_Action` of operations.py.
-- Out: replicas (that must confirm it).
local steps = require('steps')
local batches = require('batches')
local events = require('events')
local server = require('server')

-- A repeated request is looked for among this many of the latest actions.
local RECENT = 200

local function is_recorded(nonce)
  for _, entry in ipairs(redis.call('XREVRANGE', events.ACTIONS, '+', '-', 'COUNT', RECENT)) do
    if events.describe(entry).nonce == nonce then return true end
  end
  return false
end

return steps.write(function(step, action)
  if not is_recorded(action.nonce) then
    local identity = action.batch and redis.call('HGET', batches.key(action.batch), 'identity') or action.identity
    local by = events.name_actor(action.by, identity)
    local facts = {nonce = action.nonce, by = by, batch_id = action.batch, count = action.count, kind = action.kind}
    events.record_action(step, action.type, facts)
  end
  return {replicas = server.replicas_to_confirm(step)}
end)
