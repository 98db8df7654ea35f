-- Keeps a finished batch for its retention, and then removes it. Its key is remembered for longer.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local timers = require('timers')

local retention = {}

-- Keys and unique values under which a call that may not repeat has begun, scored by when to forget that.
-- They are spread over many sets by their first digits, since Redis packs a small set into a third of the room.
local SPENT, SPENT_DIGITS = steps.PREFIX .. 'spent:', 4
-- For a batch that Redis lost or that format 1 stored, whose own `key_retention` is unknown.
local DEFAULT_SPENT_MS = 30 * 86400000
local SPENT_A_PAGE = 500
-- A score is in microseconds. At no cost in room, its last four digits are a mark of the batch that spent the key, or
-- 0 if that is unknown. Another batch with the same mark is not refused, but its calls still end `lost`.
local MARKS = 10000

local function set_of(name)
  return string.sub(name, 1, SPENT_DIGITS)
end

local function expire_first_spent(step, set)
  local _, at = unpack(redis.call('ZRANGE', SPENT .. set, '0', '0', 'WITHSCORES'))
  if at then timers.set_expiry(step, 'spent', set, math.ceil(at / 1000)) end
end

local function mark_of(fingerprint)
  return fingerprint and 1 + tonumber(string.sub(fingerprint, 1, 7), 16) % (MARKS - 1) or 0
end

local function score_of(name)
  return tonumber(redis.call('ZSCORE', SPENT .. set_of(name), name) or 0)
end

function retention.spend(step, name, period, fingerprint)
  local ends = math.ceil((step.now + (period or DEFAULT_SPENT_MS)) * 1000 / MARKS) * MARKS
  redis.call('ZADD', SPENT .. set_of(name), 'GT', hashes.digits(ends + mark_of(fingerprint)), name)
  expire_first_spent(step, set_of(name))
end

function retention.is_spent(step, name)
  return score_of(name) > step.now * 1000
end

function retention.is_spent_by_another(step, key, fingerprint)
  local mark = retention.is_spent(step, key) and score_of(key) % MARKS or 0
  return mark ~= 0 and mark ~= mark_of(fingerprint)
end

function retention.forget_spent(step, set)
  local ended = redis.call('ZRANGEBYSCORE', SPENT .. set, '-inf', step.stamp .. '000', 'LIMIT', 0, SPENT_A_PAGE)
  if #ended > 0 then redis.call('ZREM', SPENT .. set, unpack(ended)) end
  step.effort = step.effort - #ended / 10
  expire_first_spent(step, set)
end

function retention.forget_batch(step, id)
  require('listings').forget_batch(step, id)
  local hash = batches.key(id)
  local batch = hashes.get(hash, {'key', 'fingerprint', 'key_retention', 'began', 'has_failures'})
  if batch.key then
    -- Otherwise the key goes with the failures, which lib/reruns.lua finds by it.
    if not batch.has_failures then redis.call('DEL', batches.KEY .. batch.key) end
    if batch.began then retention.spend(step, batch.key, batch.key_retention, batch.fingerprint) end
  end
  redis.call('UNLINK', hash)
  redis.call('ZREM', batches.LARGE, id)
  timers.clear_expiry('batch', id)
end

-- Call it once the batch and its follow-ups have finished.
function retention.start(step, batch)
  if batch.retention == 0 then return retention.forget_batch(step, batch.id) end
  local expires = step.now + batch.retention
  redis.call('HSET', batch.hash, 'expires', hashes.digits(expires))
  timers.set_expiry(step, 'batch', batch.id, expires)
end

function retention.forget_staging(_, id)
  redis.call('UNLINK', batches.STAGING .. id)
  timers.clear_expiry('staging', id)
end

return retention
