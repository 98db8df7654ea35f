-- Keeps the calls that did not end `ok`, with their arguments, in a hash that outlasts their batch's.
--
-- It has the batch's fields in COPIED, the chunks of results that these calls are in, and for each call:
--   status:N, call:N, grant:N    how it ended, its `StoredCall`, and its approval's `Grant`
--   about:N                      {chunk, worker, holds_values, in_doubt, is_old}
--   replayed:N, resolution:N     what an operator did about it
-- `resent` is the batch with which the agent has made all these calls again. See lib/reruns.lua.
-- `kept`, `bytes` and `lost` are its share of the totals, and `listings` names those that it is in.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local bounds = require('bounds')
local listings = require('listings')
local timers = require('timers')

local failures = {}

local FAILURES, ORDER = steps.PREFIX .. 'failures:', steps.PREFIX .. 'failure-order'
-- kept, bytes, let_go, and lost: the `lost` calls that nobody has replayed or dealt with.
failures.TOTALS = steps.PREFIX .. 'failure-totals'
local COPIED = {
  'calls', 'created', 'turn', 'tools', 'tool_of', 'identity', 'session', 'owner', 'options', 'heads',
  'key', 'fingerprint', 'key_retention', 'root_turn',
}
local SHARES = {'kept', 'bytes', 'lost'}
-- Added to the time by which failures are let go, so that a flood of errors never pushes out a `lost` call.
local LOST_GOES_LAST = 1e14
-- Redis's own memory for a call's fields.
local BYTES_A_CALL = 300
local MOST_LET_GO = 100

function failures.key(id)
  return FAILURES .. id
end

-- Removes a batch's failures. Returns how many there were.
function failures.forget(step, id)
  local stored = hashes.get(FAILURES .. id,
    {'kept', 'bytes', 'lost', 'listings', 'tools', 'identity', 'session', 'key'})
  redis.call('ZREM', ORDER, id)
  timers.clear_expiry('failures', id)
  if not stored.kept then return 0 end
  for _, share in ipairs(SHARES) do
    if stored[share] then hashes.count(failures.TOTALS, share, -stored[share]) end
  end
  for _, name in ipairs(hashes.list(stored.listings)) do listings.set(step, name, id, false) end
  if redis.call('HDEL', batches.key(id), 'has_failures') == 1 then
    redis.call('HSET', batches.key(id), 'failures_gone', '1')
  else
    stored.tools = cjson.decode(stored.tools)
    listings.set_labelled(step, id, stored, false)
    local key = stored.key and batches.KEY .. stored.key
    if key and redis.call('GET', key) == id then redis.call('DEL', key) end
  end
  redis.call('UNLINK', FAILURES .. id)
  return tonumber(stored.kept)
end

-- Lets the oldest failures go, a batch at a time, until the rest are within the bounds.
function failures.trim(step)
  local most = bounds.get(step)
  for _ = 1, MOST_LET_GO do
    local totals = hashes.get(failures.TOTALS, {'kept', 'bytes'})
    local fits = tonumber(totals.kept or 0) <= most.failures and tonumber(totals.bytes or 0) <= most.failure_bytes
    local oldest = not fits and redis.call('ZRANGE', ORDER, '0', '0')[1]
    if not oldest then return end
    hashes.count(failures.TOTALS, 'let_go', failures.forget(step, oldest))
  end
  timers.set('trim', 'failures', step.now)
end

local function set_order(step, id, lost)
  redis.call('ZADD', ORDER, hashes.digits(step.now + (lost > 0 and LOST_GOES_LAST or 0)), id)
end

local function add_listings(step, id, stored, status, calls)
  local names, place = hashes.list(stored.listings), listings.place(stored.created, stored.turn)
  local known = {}
  for _, name in ipairs(names) do known[name] = true end
  local function add(name)
    if known[name] then return end
    known[name], names[#names + 1] = true, name
    listings.set(step, name, id, place)
  end
  add('status:' .. status)
  if stored.identity then add('failed:identity:' .. stored.identity) end
  for _, call in ipairs(calls) do add('status:' .. status .. ':tool:' .. call.tool) end
  return cjson.encode(names)
end

-- `calls` are {index, tool, call, grant, worker, holds_values, in_doubt, is_old}. They ended with `status`, and
-- their results are in `chunk`, which is {number, text}.
function failures.keep(step, batch, status, calls, chunk)
  local hash, fields, bytes = FAILURES .. batch.id, {}, BYTES_A_CALL * #calls
  local function put(field, value)
    if not value then return end
    fields[#fields + 1], fields[#fields + 2], bytes = field, value, bytes + #value
  end
  local stored = hashes.get(hash, {'kept', 'bytes', 'lost', 'listings', 'created', 'turn', 'identity'})
  if not stored.kept then
    stored = hashes.get(batch.hash, COPIED)
    for _, field in ipairs(COPIED) do put(field, stored[field]) end
    redis.call('HSET', batch.hash, 'has_failures', '1')
  end
  local chunk_field = batches.chunk_field(chunk.number)
  if not stored.kept or redis.call('HEXISTS', hash, chunk_field) == 0 then put(chunk_field, chunk.text) end
  -- These marks stay with the batch, so that a failure which is let go is not taken for a call that ended `ok`.
  local marks = {}
  for _, call in ipairs(calls) do
    marks[#marks + 1], marks[#marks + 2] = 'failed:' .. call.index, '1'
    put('status:' .. call.index, status)
    put('call:' .. call.index, call.call)
    put('grant:' .. call.index, call.grant)
    local about = {
      chunk = chunk.number, worker = call.worker, holds_values = call.holds_values, in_doubt = call.in_doubt,
      is_old = call.is_old,
    }
    put('about:' .. call.index, cjson.encode(about))
  end
  local added = {kept = #calls, bytes = bytes, lost = status == 'lost' and #calls or 0}
  for _, share in ipairs(SHARES) do
    stored[share] = (stored[share] or 0) + added[share]
    if added[share] > 0 then
      put(share, hashes.digits(stored[share]))
      hashes.count(failures.TOTALS, share, added[share])
    end
  end
  put('listings', add_listings(step, batch.id, stored, status, calls))
  redis.call('HSET', hash, unpack(fields))
  redis.call('HSET', batch.hash, unpack(marks))
  set_order(step, batch.id, stored.lost)
  timers.set_expiry(step, 'failures', batch.id, step.now + bounds.get(step).failure_retention)
  steps.buffer(step, failures.trim)
end

-- Stores what an operator did, in the field `replayed` or `resolution`. Returns whether that is new.
function failures.mark(step, id, index, field, value)
  local hash = FAILURES .. id
  local status, replayed, resolution, resent =
    unpack(redis.call('HMGET', hash, 'status:' .. index, 'replayed:' .. index, 'resolution:' .. index, 'resent'))
  if not status or redis.call('HSETNX', hash, field .. ':' .. index, value) == 0 then return false end
  if status == 'lost' and not (replayed or resolution or resent) then
    hashes.count(failures.TOTALS, 'lost', -1)
    set_order(step, id, hashes.count(hash, 'lost', -1))
  end
  return true
end

-- The batch `resent_as` answers for all of these calls from now on, also for those that were lost.
function failures.mark_resent(step, id, resent_as)
  local hash = FAILURES .. id
  local stored = hashes.get(hash, {'kept', 'lost'})
  if not stored.kept then return end
  redis.call('HSET', hash, 'resent', resent_as)
  if not stored.lost then return end
  hashes.count(failures.TOTALS, 'lost', -stored.lost)
  redis.call('HDEL', hash, 'lost')
  set_order(step, id, 0)
end

return failures
