-- A tool's fleet-wide `concurrency` and `rate_limit`. They are counted in a bucket, which is named
-- "<the identity's digest, or *>:<tool>", so that a changed limit keeps its count.
local steps = require('steps')
local hashes = require('hashes')
local catalog = require('catalog')
local lanes = require('lanes')
local timers = require('timers')

local limits = {}

local RUNNING, STARTS = steps.PREFIX .. 'running', steps.PREFIX .. 'starts:'
local THROTTLED = steps.PREFIX .. 'throttled:'
local MOST_RELEASED, LOOK_AGAIN_MS = 64, 250

function limits.bucket(limit, tool, identity)
  return (limit.per_identity and identity or '*') .. ':' .. tool
end

local function tool_of(bucket)
  return string.match(bucket, '^[^:]*:(.*)$')
end

-- How many more calls may start and, if the rate forbids any, when the next may.
function limits.capacity(step, bucket, limit)
  local free, next_start = math.huge, nil
  if limit.concurrency then free = limit.concurrency - tonumber(redis.call('HGET', RUNNING, bucket) or 0) end
  if limit.rate then
    local starts = STARTS .. bucket
    redis.call('ZREMRANGEBYSCORE', starts, '-inf', step.now - limit.period)
    local left = limit.rate - redis.call('ZCARD', starts)
    if left <= 0 then
      local _, oldest = unpack(redis.call('ZRANGE', starts, 0, 0, 'WITHSCORES'))
      next_start = tonumber(oldest) + limit.period
    end
    free = math.min(free, left)
  end
  return math.max(free, 0), next_start
end

local function start_name(call, exchange)
  return call .. ' ' .. exchange
end

function limits.occupy(step, bucket, limit, calls, exchange)
  hashes.count(RUNNING, bucket, #calls)
  if not limit.rate then return end
  for _, call in ipairs(calls) do redis.call('ZADD', STARTS .. bucket, step.stamp, start_name(call, exchange)) end
  timers.set_expiry(step, 'starts', bucket, step.now + limit.period)
end

function limits.forget_starts(_, bucket)
  redis.call('DEL', STARTS .. bucket)
end

function limits.throttled_key(bucket)
  return THROTTLED .. bucket
end

-- A throttled entry waits apart from its lane, so that it holds up no other identity.
function limits.throttle(bucket, queued)
  redis.call('ZADD', THROTTLED .. bucket, queued.turn, cjson.encode({lane = queued.lane, entry = queued.encoded}))
end

-- Returns throttled entries to their lanes, as far as there is room. A claim checks the limit again.
function limits.unthrottle(step, bucket)
  local throttled = THROTTLED .. bucket
  if redis.call('EXISTS', throttled) == 1 then
    local tool = catalog.entry(tool_of(bucket))
    local free, look_at = limits.capacity(step, bucket, tool and tool.limit or {})
    local released = free > 0 and redis.call('ZPOPMIN', throttled, math.min(free, MOST_RELEASED)) or {}
    for position = 1, #released, 2 do
      local waiting = cjson.decode(released[position])
      lanes.put_back(step, waiting.lane, tonumber(released[position + 1]), waiting.entry)
      lanes.announce(step, waiting.lane)
    end
    require('waiting').note_throttled(tool_of(bucket), throttled)
    -- Released entries may turn out to be cancelled, and then nothing ends to release the next ones.
    if #released > 0 then look_at = step.now + LOOK_AGAIN_MS end
    if look_at and redis.call('EXISTS', throttled) == 1 then return timers.set('unthrottle', bucket, look_at) end
  end
  timers.clear('unthrottle', bucket)
end

function limits.vacate(step, bucket)
  hashes.count(RUNNING, bucket, -1)
  limits.unthrottle(step, bucket)
end

-- A call whose body never began gives its place in the rate back.
function limits.refund(bucket, call, exchange)
  redis.call('ZREM', STARTS .. bucket, start_name(call, exchange))
end

return limits
