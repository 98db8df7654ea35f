#!lua flags=no-writes
-- Reads tools' schemas.
-- In:  tools.
-- Out: schemas: one a tool, absent where it has none.
local steps = require('steps')
local catalog = require('catalog')

return steps.read(function(step, request)
  return {schemas = steps.attach(step, redis.call('HMGET', catalog.SCHEMAS, unpack(request.tools)))}
end)
