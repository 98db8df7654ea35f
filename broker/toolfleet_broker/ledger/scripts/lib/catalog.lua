-- What the fleet knows of each advertised tool, whether or not a worker that has it is up.
local steps = require('steps')

local catalog = {}

catalog.ENTRIES = steps.PREFIX .. 'catalog'
catalog.SCHEMAS = steps.PREFIX .. 'schemas'

function catalog.has(tool)
  return redis.call('HEXISTS', catalog.ENTRIES, tool) == 1
end

-- A `CatalogEntry` of records.py, or nil.
function catalog.entry(tool)
  local entry = redis.call('HGET', catalog.ENTRIES, tool)
  return entry and cjson.decode(entry) or nil
end

return catalog
