-- A stock Celery chord, in the keys that Celery's Redis backend gives it, so that the user's own workers can
-- count their tasks in the same header. `chord` is a `Chord` of messages.py.
--
-- Celery gives these keys an expiry, which also lets a `volatile-*` policy evict them. While a batch holds the
-- chord they have none.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local databases = require('databases')
local timers = require('timers')

local chords = {}

-- Followed by the chord's key: the batches that hold it.
local HOLDERS = steps.PREFIX .. 'chord:'
-- What follows the chord's key in each of its keys. NESTING is there only if the header has groups in it.
local NESTING, PARTS, SIZE, ADDED, COUNTED, CLAIM = '', '.j', '.s', '.t', '.d', '.c'
local EXPIRING = {NESTING, PARTS, SIZE, ADDED, COUNTED}
local DONE_SECONDS = 300
local SOONEST_CHECK = 250

local function persist(chord)
  for _, suffix in ipairs(EXPIRING) do redis.call('PERSIST', chord.key .. suffix) end
end

local function expire(chord)
  if chord.expires == 0 then return end
  for _, suffix in ipairs(EXPIRING) do redis.call('EXPIRE', chord.key .. suffix, chord.expires) end
end

local function held_by(stored)
  local held = hashes.list(stored)
  if not held.keys then return held end
  -- Format 1 had one chord a batch, and listed its keys.
  return {{key = held.keys[1], db = held.db, own_db = held.own_db, every = held.every, expires = 86400}}
end

-- The user's worker sets the expiry again as each of its own tasks ends. Most end early, so the checks
-- start close together and thin out.
function chords.keep_alive(step, batch_id)
  local stored, created = unpack(redis.call('HMGET', batches.key(batch_id), 'keepalive', 'created'))
  if not stored then return end
  local wait = math.max(SOONEST_CHECK, (step.now - tonumber(created)) / 4)
  for _, chord in ipairs(held_by(stored)) do
    redis.call('SADD', HOLDERS .. chord.key, batch_id)
    databases.within(chord.db, chord.own_db, function() persist(chord) end)
    wait = math.min(wait, chord.every)
  end
  timers.set('keepalive', batch_id, step.now + wait)
end

function chords.hold(step, batch, chord)
  if redis.call('SISMEMBER', HOLDERS .. chord.key, batch.id) == 1 then return end
  local held = held_by(redis.call('HGET', batch.hash, 'keepalive'))
  held[#held + 1] = chord
  redis.call('HSET', batch.hash, 'keepalive', cjson.encode(held))
  chords.keep_alive(step, batch.id)
end

-- A chord that no batch holds expires as Celery has it, in case one of the user's tasks never ends.
function chords.release(batch, stored)
  for _, chord in ipairs(held_by(stored)) do
    local holders = HOLDERS .. chord.key
    redis.call('SREM', holders, batch.id)
    if redis.call('EXISTS', holders) == 0 then
      databases.within(chord.db, chord.own_db, function() expire(chord) end)
    end
  end
  timers.clear('keepalive', batch.id)
end

-- Counts one task of the header. `part` is a `ChordPart`. Returns whether it was the last.
function chords.count(part)
  local chord, key = part.chord, part.chord.key
  local is_held = redis.call('EXISTS', HOLDERS .. key) == 1
  return databases.within(chord.db, chord.own_db, function()
    local claim, size, added = unpack(redis.call('MGET', key .. CLAIM, key .. SIZE, key .. ADDED))
    if claim == 'done' then return false end
    local counted
    if chord.ordered then
      redis.call('ZADD', key .. PARTS, part.score, steps.text(part.text))
      counted = redis.call('ZCARD', key .. PARTS)
    else
      counted = redis.call('RPUSH', key .. PARTS, steps.text(part.text))
    end
    local is_last = size and counted == tonumber(size) + tonumber(added or 0)
    -- With this mark, Celery 5.7 ignores a task of the header that is delivered again.
    if is_last then redis.call('SET', key .. CLAIM, 'done', 'EX', DONE_SECONDS) end
    if is_held or is_last then persist(chord) else expire(chord) end
    return is_last
  end)
end

-- Returns {parts, is_nested}.
function chords.header(chord)
  return databases.within(chord.db, chord.own_db, function()
    return {
      parts = redis.call(chord.ordered and 'ZRANGE' or 'LRANGE', chord.key .. PARTS, 0, -1),
      is_nested = redis.call('EXISTS', chord.key .. NESTING) == 1,
    }
  end)
end

-- Call it as the body is published.
function chords.remove(chord)
  local key = chord.key
  databases.within(chord.db, chord.own_db, function()
    redis.call('UNLINK', key .. PARTS, key .. SIZE, key .. ADDED, key .. COUNTED)
    if chord.expires > 0 then redis.call('EXPIRE', key .. NESTING, chord.expires) end
  end)
end

return chords
