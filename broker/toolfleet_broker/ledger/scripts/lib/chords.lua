-- Sees a stock Celery chord through: it keeps the chord's keys while calls are pending, counts the calls, and
-- fails a chord that has lost keys, which would otherwise wait for good. lib/chord_keys.lua knows the keys.
--
-- Keys that were evicted look like those of a chord that the user's worker has completed. So where Redis can
-- evict, one call is the chord's *closer*: it is counted last, and nobody else can complete the chord.
-- Workers there also check a chord whenever one of the user's tasks ends; see the worker's chord_watch.py.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local chord_keys = require('chord_keys')
local followups = require('followups')
local info = require('info')
local tasks = require('tasks')
local timers = require('timers')

local chords = {}

-- Followed by the chord's key: its note, as JSON.
--   chord, seen  the `Chord`, and what chord_keys.lua has seen of it
--   ends         when the fleet stops waiting for it
--   counted_at   when a call last came to be counted
--   can_lose     whether Redis may evict its keys
--   closer       the follow-up that waits to be counted last, as {batch, id}
--   has_failed   whether a follow-up was told to fail it
local NOTE = steps.PREFIX .. 'chord:'
-- Most of the user's tasks end early, so checks start close together and thin out: each waits a share of the time
-- that has passed. A closer's come sooner, since the body waits for them.
local KEEPING = {soonest = 250, share = 1 / 4}
local CLOSING = {soonest = 20, share = 1 / 16}
-- Others of its calls may still be in the fleet's queue, so a chord is kept at least this long after its last.
local KEPT_MS = 86400000

local function load_note(key)
  local stored = redis.call('GET', NOTE .. key)
  return stored and cjson.decode(stored)
end

-- With `from`, something of the chord happens at that time or later.
local function save_note(step, note, from)
  local kept = math.max(KEPT_MS, note.closer and 1000 * note.chord.expires or 0)
  note.ends = math.max(note.ends, from and from + kept or 0)
  redis.call('SET', NOTE .. note.chord.key, cjson.encode(note))
  timers.set_expiry(step, 'chord', note.chord.key, note.ends)
end

local function new_note(chord)
  local can_lose = chord.expires > 0 and info.field(info.section('memory'), 'maxmemory_policy') ~= 'noeviction'
  if can_lose then redis.call('SADD', tasks.CHORD_PREFIXES, chord_keys.prefix(chord)) end
  return {ends = 0, seen = chord_keys.nothing_seen(), can_lose = can_lose}
end

local function inspect(chord)
  local note = load_note(chord.key) or new_note(chord)
  note.chord = chord
  chord_keys.inspect(chord, note.seen)
  return note
end

local function time_to_check(step, pace, since, chord)
  return step.now + math.min(math.max(pace.soonest, (step.now - since) * pace.share), chord.every)
end

-- Keeps the chord's keys for a task that is counted at the time `from` or later.
function chords.keep(step, chord, from)
  if not chord_keys.is_done(chord) then save_note(step, inspect(chord), from) end
end

local function held_by(stored)
  local held = hashes.list(stored)
  if not held.keys then return held end
  -- Format 1 had one chord a batch, and listed its keys.
  return {{key = held.keys[1], db = held.db, own_db = held.own_db, every = held.every, expires = 86400}}
end

function chords.keep_alive(step, batch_id)
  local stored, created = unpack(redis.call('HMGET', batches.key(batch_id), 'keepalive', 'created'))
  local next_check = math.huge
  for _, chord in ipairs(held_by(stored)) do
    local closer = (load_note(chord.key) or {}).closer
    -- A closer has its own checks, and must not keep its chord waiting for itself.
    if not (closer and closer.batch == batch_id) then
      chords.keep(step, chord, step.now)
      next_check = math.min(next_check, time_to_check(step, KEEPING, tonumber(created), chord))
    end
  end
  if next_check < math.huge then timers.set('keepalive', batch_id, next_check) end
end

-- Keeps the chord's keys until the batch releases them.
function chords.hold(step, batch, chord)
  local held = held_by(redis.call('HGET', batch.hash, 'keepalive'))
  for _, each in ipairs(held) do
    if each.key == chord.key then return end
  end
  held[#held + 1] = chord
  redis.call('HSET', batch.hash, 'keepalive', cjson.encode(held))
  chords.keep_alive(step, batch.id)
end

function chords.release(batch)
  timers.clear('keepalive', batch.id)
end

local function lacks_one_part(seen)
  return seen.total and seen.parts + 1 >= seen.total
end

-- Resumes the closer if it can end the chord now. Otherwise sets its next check.
local function attend_to_closer(step, note)
  local chord, closer, seen = note.chord, note.closer, note.seen
  -- Celery stores the size as it sends the header's last task. One that does not come was evicted unseen.
  local is_size_overdue = not seen.total and step.now - note.counted_at >= chord.every
  if is_size_overdue and info.has_ever_evicted() then seen.is_lost = true end
  if not (seen.is_lost or lacks_one_part(seen)) then
    return timers.set('closer', chord.key, time_to_check(step, CLOSING, note.counted_at, chord))
  end
  note.closer = nil
  timers.clear('closer', chord.key)
  followups.resume(step, closer.batch, closer.id)
end

-- Takes the expiry off a chord that the fleet keeps, and attends to its closer.
function chords.check(step, key)
  local note = load_note(key)
  if not note then return end
  local parts_before = note.seen.parts
  chord_keys.inspect(note.chord, note.seen)
  if note.closer then attend_to_closer(step, note) end
  save_note(step, note, note.seen.parts > parts_before and step.now)
end

-- Nothing has happened for so long that Celery would have let the keys expire. A task's part may have been evicted
-- unseen, or the task may never end.
function chords.forget(step, key)
  local note = load_note(key)
  if not note then return end
  if note.closer then
    note.seen.is_lost = true
    attend_to_closer(step, note)
    return save_note(step, note, step.now)
  end
  redis.call('DEL', NOTE .. key)
  chord_keys.let_expire(note.chord)
end

-- Counts one task of the header, now or as the closer. `part` is a `ChordPart`, and `followup` is the {batch, id}
-- that brought it. Returns what that is to do:
--   counted  nothing
--   last     send the body
--   lost     fail the chord
function chords.count(step, part, followup)
  if chord_keys.is_done(part.chord) then return 'counted' end
  local note, outcome = inspect(part.chord), 'counted'
  if note.seen.is_lost then
    outcome, note.has_failed = note.has_failed and 'counted' or 'lost', true
  elseif note.can_lose and not (note.closer or lacks_one_part(note.seen)) then
    note.closer = followup
    followups.postpone(followup.batch)
  elseif chord_keys.add_part(part, note.seen) then
    outcome = 'last'
  end
  note.counted_at = step.now
  if note.closer then attend_to_closer(step, note) end
  save_note(step, note, step.now)
  return outcome
end

-- Call it as the body, or the chord's failure, is published.
function chords.remove(chord)
  chord_keys.remove(chord)
  if (load_note(chord.key) or {}).has_failed then return end -- Its other calls must not fail it again.
  redis.call('DEL', NOTE .. chord.key)
  timers.clear_expiry('chord', chord.key)
end

return chords
