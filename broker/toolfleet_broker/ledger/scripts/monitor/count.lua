#!lua flags=allow-oom
-- Adds a worker's counts.
-- In:  tools (for each, amounts by field).
-- Out: nothing.
local steps = require('steps')
local counts = require('counts')

return steps.write(function(step, request)
  for tool, amounts in pairs(request.tools) do
    for field, amount in pairs(amounts) do counts.add(step, tool, field, amount) end
  end
end)
