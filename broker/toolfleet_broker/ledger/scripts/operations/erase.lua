#!lua flags=allow-oom
-- Takes a step in erasing an identity: it cancels a page of its unfinished batches, and removes finished ones.
-- In:  identity (its digest), newest (a place: later batches stay).
-- Out: the batches and calls that this step removed, and `more` unless it found nothing left to do.
local steps = require('steps')
local batches = require('batches')
local cancelling = require('cancelling')
local failures = require('failures')
local listings = require('listings')
local retention = require('retention')

local PAGE = 50

return steps.write(function(step, request)
  local listing, erased = 'identity:' .. request.identity, {batches = 0, calls = 0}
  local ids = redis.call('ZRANGEBYSCORE', listings.key(listing), '-inf', request.newest, 'LIMIT', 0, PAGE)
  for _, id in ipairs(ids) do
    if step.effort <= 0 then break end
    local batch = batches.load(id)
    if batch and not batches.is_finished(batch) then
      step.effort = step.effort - 4
      cancelling.cancel(step, id, 'cancelled')
    else
      local kept = failures.forget(step, id)
      retention.forget_batch(step, id)
      listings.set(step, listing, id, false)
      erased.batches, erased.calls = erased.batches + 1, erased.calls + (batch and batch.calls or kept)
    end
  end
  erased.more = #ids > 0
  return erased
end)
