#!lua flags=allow-oom
-- Stores the schemas of a page of a worker's tools.
-- In:  schemas (name, schema, ...).
-- Out: nothing.
local steps = require('steps')
local catalog = require('catalog')

return steps.write(function(_, request)
  redis.call('HSET', catalog.SCHEMAS, steps.texts(request.schemas))
end)
