-- A stock Celery chord, in the keys that Celery's Redis backend gives it, so that the user's own workers can
-- count their tasks in the same header. `chord` is a `Chord` of messages.py.
--
-- Celery gives these keys an expiry, which also lets a `volatile-*` policy evict them. The fleet takes it off,
-- but the user's worker sets it again as each of its own tasks ends. So the fleet remembers what it has `seen`:
--   parts, has    how many parts the chord had, and which of the NEEDED keys
--   calls, score  how many of the parts are the fleet's, and the score of one part, if they are ordered
--   size, total   its size once that is stored, and with the tasks that were added to it
--   is_lost       whether any of that has gone
local steps = require('steps')
local databases = require('databases')
local info = require('info')

local chord_keys = {}

-- What follows the chord's key in each of its keys. NESTING is there only if the header has groups in it.
local NESTING, PARTS, SIZE, ADDED, COUNTED, CLAIM = '', '.j', '.s', '.t', '.d', '.c'
local NEEDED = {nesting = NESTING, size = SIZE, added = ADDED}
local EXPIRING = {NESTING, PARTS, SIZE, ADDED, COUNTED}
local DONE_SECONDS = 300

local function within(chord, work)
  return databases.within(chord.db, chord.own_db, work)
end

-- What starts the keys of all the chords of this one's app.
function chord_keys.prefix(chord)
  return string.match(chord.key, '^.-celery%-taskset%-meta%-')
end

function chord_keys.nothing_seen()
  return {parts = 0, calls = 0, has = {}}
end

-- The user's next task to end creates evicted parts anew, so their number alone does not show a loss.
local function lacks_parts(key, seen, parts)
  -- Celery 5.7 keeps a set of the user's tasks that it has counted.
  if parts < math.max(seen.parts, seen.calls + redis.call('SCARD', key .. COUNTED)) then return true end
  if seen.score and redis.call('ZCOUNT', key .. PARTS, seen.score, seen.score) == 0 then return true end
  -- A task that adds its part gives the size an expiry again. But so does an overwriting of the size.
  return parts == 0 and seen.has.size and redis.call('TTL', key .. SIZE) >= 0 and info.has_ever_evicted()
end

-- Celery before 5.7 overwrites the size with that of a group that ends one of the header's chains.
local function restore_size(key, seen)
  local size = tonumber(redis.call('GET', key .. SIZE))
  if size and seen.size and size < seen.size then return redis.call('SET', key .. SIZE, seen.size) end
  seen.size = size
end

-- Takes the expiry off the keys, and brings `seen` up to date.
function chord_keys.inspect(chord, seen)
  local key = chord.key
  within(chord, function()
    restore_size(key, seen)
    local is_list = redis.call('TYPE', key .. PARTS).ok == 'list'
    local parts = redis.call(is_list and 'LLEN' or 'ZCARD', key .. PARTS)
    if lacks_parts(key, seen, parts) then seen.is_lost = true end
    seen.parts = parts
    if parts > 0 and not (is_list or seen.score) then
      seen.score = redis.call('ZRANGE', key .. PARTS, 0, 0, 'WITHSCORES')[2]
    end
    for name, suffix in pairs(NEEDED) do
      local exists = redis.call('EXISTS', key .. suffix) == 1
      if seen.has[name] and not exists then seen.is_lost = true end
      seen.has[name] = exists
    end
    seen.total = seen.size and seen.size + tonumber(redis.call('GET', key .. ADDED) or 0)
    for _, suffix in ipairs(EXPIRING) do redis.call('PERSIST', key .. suffix) end
  end)
end

-- Celery 5.7 marks a chord that has completed, and ignores a task of its header that is delivered again.
function chord_keys.is_done(chord)
  return within(chord, function() return redis.call('GET', chord.key .. CLAIM) == 'done' end)
end

-- `part` is a `ChordPart`. Call it just after `inspect`. Returns whether the part was the last.
function chord_keys.add_part(part, seen)
  local chord, before = part.chord, seen.parts
  return within(chord, function()
    if chord.ordered then
      seen.parts = before + redis.call('ZADD', chord.key .. PARTS, part.score, steps.text(part.text))
      seen.score = part.score
    else
      seen.parts = redis.call('RPUSH', chord.key .. PARTS, steps.text(part.text))
    end
    seen.calls = seen.calls + seen.parts - before
    if seen.parts == seen.total then redis.call('SET', chord.key .. CLAIM, 'done', 'EX', DONE_SECONDS) end
    return seen.parts == seen.total
  end)
end

-- Returns {parts, is_nested}.
function chord_keys.header(chord)
  return within(chord, function()
    return {
      parts = redis.call(chord.ordered and 'ZRANGE' or 'LRANGE', chord.key .. PARTS, 0, -1),
      is_nested = redis.call('EXISTS', chord.key .. NESTING) == 1,
    }
  end)
end

-- What is left expires as Celery has it.
function chord_keys.let_expire(chord)
  if chord.expires == 0 then return end
  within(chord, function()
    for _, suffix in ipairs(EXPIRING) do redis.call('EXPIRE', chord.key .. suffix, chord.expires) end
  end)
end

function chord_keys.remove(chord)
  local key = chord.key
  within(chord, function()
    redis.call('UNLINK', key .. PARTS, key .. SIZE, key .. ADDED, key .. COUNTED)
    if chord.expires > 0 then redis.call('EXPIRE', key .. NESTING, chord.expires) end
  end)
end

return chord_keys
