-- A counter that orders what arrives. Queued calls are taken in the order of their turns.
local steps = require('steps')

local turns = {}

local TURN = steps.PREFIX .. 'turn'

local function write(_, counter)
  if counter.last > counter.first then redis.call('SET', TURN, string.format('%d', counter.last)) end
end

function turns.next(step)
  local counter = steps.buffer(step, write)
  counter.last = counter.last and counter.last + 1 or redis.call('INCR', TURN)
  counter.first = counter.first or counter.last
  return counter.last
end

return turns
