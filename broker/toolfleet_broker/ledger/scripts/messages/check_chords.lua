#!lua flags=allow-oom
-- Checks chords whose keys have just changed. One that the fleet does not keep is left alone.
-- In:  keys (each a chord's).
-- Out: nothing.
local steps = require('steps')
local chords = require('chords')

return steps.write(function(step, request)
  for _, key in ipairs(request.keys) do chords.check(step, key) end
end)
