#!lua flags=allow-oom
-- Stores how much to keep of failures and events.
-- In:  a `Bounds` of bounds.py.
-- Out: nothing.
local steps = require('steps')
local bounds = require('bounds')

return steps.write(function(_, request)
  bounds.set(request)
end)
