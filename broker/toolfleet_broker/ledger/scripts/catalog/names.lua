#!lua flags=no-writes
-- Lists the advertised tools.
-- In:  nothing.
-- Out: tools.
local steps = require('steps')
local catalog = require('catalog')

return steps.read(function()
  return {tools = redis.call('HKEYS', catalog.ENTRIES)}
end)
