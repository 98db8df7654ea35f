#!lua flags=allow-oom
-- Takes a step in erasing an identity, oldest batch first. An unfinished batch is cancelled, and then removed
-- by a later step. One whose follow-ups still need its results goes when they have finished.
-- In:  identity (its digest), the places `after` and `newest`, between which batches are erased, and own_db.
-- Out: the batches and calls that this step removed, how many it `deferred` to their follow-ups, the place to
--      go on `after`, and `more` unless it found nothing left to do.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local cancelling = require('cancelling')
local copies = require('copies')
local failures = require('failures')
local listings = require('listings')
local retention = require('retention')
local unique = require('unique')

local PAGE = 50

return steps.write(function(step, request)
  local listing = 'identity:' .. request.identity
  local reply = {batches = 0, calls = 0, deferred = 0, after = request.after}
  local flat = redis.call('ZRANGEBYSCORE', listings.key(listing), '(' .. request.after, request.newest, 'WITHSCORES',
    'LIMIT', 0, PAGE)
  reply.more = #flat > 0 or unique.erase(request.identity, PAGE) or copies.erase(step, request, PAGE)
  for position = 1, #flat, 2 do
    local id = flat[position]
    local batch = batches.load(id)
    if batch and not batches.is_finished(batch) then
      cancelling.cancel(step, id, 'cancelled')
      break
    end
    -- A check is no user's batch, and is not counted.
    local calls = batch and redis.call('HEXISTS', batch.hash, 'tools') == 1 and batch.calls or 0
    calls = math.max(calls, failures.forget(step, id))
    if batch and not batch.expires then
      redis.call('HSET', batch.hash, 'retention', '0')
      redis.call('HDEL', batch.hash, 'refusals')
      reply.deferred, reply.after = reply.deferred + 1, hashes.digits(tonumber(flat[position + 1]))
    else
      retention.forget_batch(step, id)
      listings.set(step, listing, id, false)
    end
    reply.batches, reply.calls = reply.batches + math.min(calls, 1), reply.calls + calls
  end
  return reply
end)
