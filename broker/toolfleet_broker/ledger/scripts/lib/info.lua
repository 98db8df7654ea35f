-- Reads what the server says of itself. Managed services and ACLs may refuse INFO, or leave fields out.
local info = {}

-- The section's text, which is empty where Redis won't say.
function info.section(name)
  local text = redis.pcall('INFO', name)
  return type(text) == 'string' and text or ''
end

-- A field of such a text, or nil.
function info.field(section, name)
  return string.match(section, '\n' .. name .. ':([^\r]*)')
end

-- The same as a number, or 0.
function info.number(section, name)
  return tonumber(info.field(section, name) or 0)
end

function info.has_ever_evicted()
  return info.number(info.section('stats'), 'evicted_keys') > 0
end

return info
