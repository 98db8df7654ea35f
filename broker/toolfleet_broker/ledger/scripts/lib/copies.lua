-- Where an identity has data that can outlast its batches, so that an erasure finds it: Celery's copies of
-- results, and bookmarks. Each identity has a sorted set of places as JSON, scored by when each ends.
local steps = require('steps')
local hashes = require('hashes')
local timers = require('timers')

local copies = {}

local COPIES = steps.PREFIX .. 'copies:'
local CENTURY_MS = 100 * 365 * 86400000
-- Each new place clears away this many that have ended, at most.
local MOST_CLEARED = 10
local ERASED = {exc_module = 'celery.exceptions', exc_type = 'TaskRevokedError', exc_message = {'it was erased'}}

-- `place` is {'result', db, key, task id} or {'bookmark', name}. It lasts `ttl` ms, or with none for ever.
function copies.note(step, identity, place, ttl)
  if not identity then return end
  local key = COPIES .. identity
  local ended = redis.call('ZRANGEBYSCORE', key, '-inf', step.stamp, 'LIMIT', 0, MOST_CLEARED)
  if #ended > 0 then redis.call('ZREM', key, unpack(ended)) end
  redis.call('ZADD', key, 'GT', hashes.digits(step.now + (ttl or CENTURY_MS)), cjson.encode(place))
  timers.set_expiry(step, 'copies', identity, tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]))
end

function copies.forget(_, identity)
  redis.call('UNLINK', COPIES .. identity)
  timers.clear_expiry('copies', identity)
end

-- A result becomes that of a revoked task, since Celery would report a missing one as pending for good.
local function erase_place(step, request, kind, ...)
  if kind == 'bookmark' then return require('bookmarks').forget(step, ...) end
  local db, key, task_id = ...
  local revoked = cjson.encode({task_id = task_id, status = 'REVOKED', result = ERASED})
  require('databases').within(db, request.own_db, function()
    redis.call('SET', key, revoked, 'XX', 'KEEPTTL')
  end)
end

-- Erases up to `most` places. `request` is that of operations/erase.lua. Returns whether any remain.
function copies.erase(step, request, most)
  local flat = redis.call('ZPOPMIN', COPIES .. request.identity, most)
  for position = 1, #flat, 2 do erase_place(step, request, unpack(cjson.decode(flat[position]))) end
  if #flat == 2 * most then return true end
  copies.forget(step, request.identity)
  return false
end

return copies
