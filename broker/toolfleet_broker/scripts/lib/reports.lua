--include timers
-- What a worker says of the calls it holds. `held:<token>` maps "<batch> <index>" to
-- "<claim number>\t<lane>\t<bucket>". A report counts only if it names the claim that stands: the fence.
local HOLD = '^(%d+)\t([^\t]*)\t(.*)$'

-- Lets go of the reported calls that are still held. Returns their positions in the report, and a lane.
local function let_go(held, id, claim, indexes, ran)
  local refs = prefixed(id .. ' ', indexes)
  local holds, owned, gone = call('HMGET', held, unpack(refs)), {}, {}
  local last, seq, lane, bucket
  for i = 1, #refs do
    if holds[i] and holds[i] ~= last then
      last = holds[i]
      seq, lane, bucket = string.match(last, HOLD)
    end
    if holds[i] and seq == claim then
      owned[#owned + 1], gone[#gone + 1] = i, refs[i]
      if bucket ~= '' then vacate(bucket, seq, refs[i], ran) end
    end
  end
  if #gone > 0 then call('HDEL', held, unpack(gone)) end
  return owned, lane
end

local function park(id, index, lane, request, texts)
  local approval, order, tool = request.id, call('INCR', P .. 'approval-turn'), string.sub(lane, 2)
  call('HSET', BATCH .. id, 's' .. index, 'awaiting_approval ' .. approval, 'p' .. index, ARGV[texts])
  call('HSET', APPROVAL .. approval, 'status', 'pending', 'batch', id, 'index', index, 'lane', lane,
    'request', ARGV[texts + 1], 'arguments', ARGV[texts + 2], 'digest', request.digest, 'requested', now,
    'expires', now + request.ttl, 'keep', request.keep, 'order', order)
  call('ZADD', P .. 'pending', order, approval)
  call('ZADD', P .. 'pending:' .. tool, order, approval)
  call('ZADD', TIMERS, now + request.ttl, 'expire ' .. approval)
  call('XADD', REQUESTS, order .. '-0', 'id', approval, 'tool', tool)
  call('PUBLISH', P .. 'approvals', 'requested')
  if request.webhook then open_errand(approval, request.webhook) end
end

local function settle_reported(id, ledger, indexes, owned, texts, details)
  local key, records, fields = BATCH .. id, {}, {}
  for n, i in ipairs(owned) do
    records[n] = ARGV[texts + i - 1]
    fields[#fields + 1], fields[#fields + 2] = 'c' .. indexes[i], 's' .. indexes[i]
    if details.repeated then fields[#fields + 1], fields[#fields + 2] = 'p' .. indexes[i], 'g' .. indexes[i] end
  end
  call('HDEL', key, unpack(fields))
  settle(id, ledger, #owned, table.concat(records, ','))
end

-- A report is {kind, batch, claim number, indexes, how many ARGV texts are its own, details}.
-- Returns the calls that may begin.
local function apply_reports(token, reports, texts)
  local held, may_begin = P .. 'held:' .. token, {}
  for _, report in ipairs(reports) do
    local kind, id, claim, indexes, text_count, details = unpack(report)
    local key, index, ledger = BATCH .. id, indexes[1], ledger_of(id)
    local open = ledger[1] and not ledger[2]
    if kind == 'begin' then
      if open and string.match(call('HGET', held, id .. ' ' .. index) or '', '^%d+') == claim then
        call('HSET', key, 's' .. index, 'running ' .. token)
        may_begin[#may_begin + 1] = id .. ' ' .. index
      end
    else
      local owned, lane = let_go(held, id, claim, indexes, details.ran)
      if open and #owned > 0 then
        if details.failed then
          for _, i in ipairs(owned) do stop_children(call('HGET', key, 'k' .. indexes[i])) end
        end
        if kind == 'settle' then
          settle_reported(id, ledger, indexes, owned, texts, details)
        elseif kind == 'park' then
          park(id, index, lane, details, texts)
        elseif kind == 'release' then
          requeue(lane, id, index)
        else
          if details.solo then lane = 's' .. string.sub(lane, 2) end
          call('HSET', key, 's' .. index, 'retrying ' .. lane, 'p' .. index, ARGV[texts])
          call('ZADD', TIMERS, now + details.delay, 'retry ' .. id .. ' ' .. index)
        end
      end
      if ledger[7] and kind ~= 'settle' then push(ledger[7], '["' .. id .. '"]') end
    end
    texts = texts + text_count
  end
  return may_begin
end
