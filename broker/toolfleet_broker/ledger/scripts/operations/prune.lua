#!lua flags=allow-oom
-- Frees a page of one kind of data before its time. What keeps a call from running twice stays.
-- In:  kind (a `Prunable` of operations.py), before (a time), cursor.
-- Out: count, and the next cursor unless this was the last page.
local steps = require('steps')
local approvals = require('approvals')
local batches = require('batches')
local calls = require('calls')
local cancelling = require('cancelling')
local retention = require('retention')
local timers = require('timers')
local unique = require('unique')

local PAGE = 200

-- Each takes the subject of a timer, and returns whether it freed that.
local function prune_batch(step, id, before)
  local batch = batches.load(id)
  if not batch or batch.expires - batch.retention >= before then return false end
  retention.forget_batch(step, id)
  return true
end

local function prune_approval(step, id, before)
  local approval = approvals.load(id)
  if not approval or tonumber(approval.decided) >= before then return false end
  -- An approved call that has yet to end keeps the record of who let it run.
  if redis.call('HGET', batches.key(approval.batch), 'approval:' .. approval.index) == id then return false end
  approvals.forget(step, id)
  timers.clear_expiry('approval', id)
  return true
end

local function prune_unique_result(_, values, before)
  return unique.prune(values, before)
end

local function prune_webhook(step, call, before)
  local id = calls.split(call)
  local created, parent = unpack(redis.call('HMGET', batches.key(id), 'created', 'parent'))
  if not parent or tonumber(created) >= before then return false end
  cancelling.cancel(step, id, 'cancelled')
  return true
end

-- Each kind is found by the timer that it waits for, and so needs no index.
local KINDS = {
  batches = {key = timers.EXPIRIES, match = 'batch *', prune = prune_batch},
  history = {key = timers.EXPIRIES, match = 'approval *', prune = prune_approval},
  unique_results = {key = timers.EXPIRIES, match = 'unique *', prune = prune_unique_result},
  webhooks = {key = timers.TIMERS, match = 'retry *-webhook:0', prune = prune_webhook},
}

return steps.write(function(step, request)
  local kind, count = KINDS[request.kind], 0
  local cursor, flat = unpack(redis.call('ZSCAN', kind.key, request.cursor, 'MATCH', kind.match, 'COUNT', PAGE))
  for position = 1, #flat, 2 do
    if kind.prune(step, string.match(flat[position], ' (.*)$'), request.before) then count = count + 1 end
  end
  return {count = count, cursor = cursor ~= '0' and cursor}
end)
