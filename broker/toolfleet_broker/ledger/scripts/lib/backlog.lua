-- The messages that were in Celery's lists when Redis lost writes, and so may have been handled before.
-- A backlog has the `turn` of that loss. Once a worker has looked, `left` is its number of messages in each list.
local hashes = require('hashes')
local server = require('server')

local backlog = {}

local function save(found)
  redis.call('HSET', server.KEY, 'backlog', cjson.encode(found))
end

-- Nil if there is none.
function backlog.load()
  local stored = redis.call('HGET', server.KEY, 'backlog')
  return stored and cjson.decode(stored) or nil
end

-- What is left of an earlier backlog keeps its turn.
function backlog.begin(turn)
  save({turn = (backlog.load() or {}).turn or hashes.digits(turn)})
end

-- How many of a list's oldest messages are in it. Nothing tells when one was sent, so at the first look all are.
function backlog.count(found, name, list)
  if not found then return 0 end
  local length = redis.call('LLEN', list)
  return found.left and math.min(found.left[name] or 0, length) or length
end

-- `counts` has what is left in each list.
function backlog.shrink(found, counts)
  found.left = {}
  for name, count in pairs(counts) do found.left[name] = count > 0 and count or nil end
  if next(found.left) then return save(found) end
  redis.call('HDEL', server.KEY, 'backlog')
end

return backlog
