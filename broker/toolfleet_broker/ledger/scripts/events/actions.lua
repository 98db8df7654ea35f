#!lua flags=no-writes
-- Lists a page of operators' actions, newest first.
-- In:  most, before (optional: an action's id).
-- Out: actions.
local steps = require('steps')
local events = require('events')

return steps.read(function(_, request)
  local newest = request.before and events.stream_id(request.before - 1) or '+'
  local actions = redis.call('XREVRANGE', events.ACTIONS, newest, '-', 'COUNT', request.most)
  for position, entry in ipairs(actions) do actions[position] = events.describe(entry) end
  return {actions = actions}
end)
