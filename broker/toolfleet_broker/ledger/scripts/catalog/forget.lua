#!lua flags=allow-oom
-- Removes tools from the catalog.
-- In:  tools.
-- Out: nothing.
local steps = require('steps')
local catalog = require('catalog')

return steps.write(function(_, request)
  redis.call('HDEL', catalog.ENTRIES, unpack(request.tools))
  redis.call('HDEL', catalog.SCHEMAS, unpack(request.tools))
end)
