-- Counts the bytes of what outlasts its batch and has no bound of its own, so that the status can say what fills Redis.
local steps = require('steps')
local hashes = require('hashes')

local sizes = {}

local SIZES = steps.PREFIX .. 'sizes'

-- `kind` is 'history' or 'unique_results'.
function sizes.add(kind, bytes)
  hashes.count(SIZES, kind, bytes)
end

function sizes.all()
  return hashes.all(SIZES)
end

return sizes
