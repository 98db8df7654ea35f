-- The tools that an operator has paused. Their calls stay in their lanes, and no runner claims them.
local steps = require('steps')

local pauses = {}

-- Maps each such tool to {by, at}.
pauses.PAUSED = steps.PREFIX .. 'paused'

-- For each of the tools, something true if it is paused.
function pauses.among(tools)
  return redis.call('HMGET', pauses.PAUSED, unpack(tools))
end

-- Whether a pause stops this lane. Checks run no body, so they go on.
function pauses.stops(lane)
  local kind, tool = require('lanes').split(lane)
  return kind ~= 'check' and redis.call('HEXISTS', pauses.PAUSED, tool) == 1
end

return pauses
