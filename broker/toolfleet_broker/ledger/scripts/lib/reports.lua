--include timers
-- What a worker says of the calls it holds. `held:<token>` maps "<batch> <index>" to
-- "<claim number>\t<lane>\t<bucket>". A report counts only if it names the claim that stands: the fence.
local HOLD = '^(%d+)\t([^\t]*)\t(.*)$'

-- The holds that the reports name, by call, read in one command.
local function read_holds(held, reports)
  local refs, holds = {}, {}
  for _, report in ipairs(reports) do
    report.refs = prefixed(report[2] .. ' ', report[4])
    for _, ref in ipairs(report.refs) do refs[#refs + 1] = ref end
  end
  for i, hold in ipairs(call('HMGET', held, unpack(refs))) do holds[refs[i]] = hold end
  return holds
end

-- Moves the reported calls that are still held to `gone`. Returns their positions in the report, and a lane.
local last_hold, held_claim, held_lane, bucket
local function let_go(holds, gone, claim, refs, ran)
  local owned = {}
  for i, ref in ipairs(refs) do
    local hold = holds[ref]
    if hold and hold ~= last_hold then
      last_hold, held_claim, held_lane, bucket = hold, string.match(hold, HOLD)
    end
    if hold and held_claim == claim then
      owned[#owned + 1], gone[#gone + 1], holds[ref] = i, ref, false
      if bucket ~= '' then vacate(bucket, claim, ref, ran) end
    end
  end
  return owned, held_lane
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
  settle(id, ledger, #owned, joined(records))
end

-- A report is {kind, batch, claim number, indexes, how many ARGV texts are its own, details}.
-- Returns the calls that may begin.
local function apply_reports(token, reports, texts)
  if #reports == 0 then return {} end
  local held, may_begin, gone = P .. 'held:' .. token, {}, {}
  local holds = read_holds(held, reports)
  for _, report in ipairs(reports) do
    local kind, id, claim, indexes, text_count, details = unpack(report)
    local key, index, ledger = BATCH .. id, indexes[1], ledger_of(id)
    local open = ledger[1] and not ledger[2]
    if kind == 'begin' then
      if open and string.match(holds[report.refs[1]] or '', '^%d+') == claim then
        call('HSET', key, 's' .. index, 'running ' .. token)
        may_begin[#may_begin + 1] = id .. ' ' .. index
      end
    else
      local owned, lane = let_go(holds, gone, claim, report.refs, details.ran)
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
  if #gone > 0 then call('HDEL', held, unpack(gone)) end
  return may_begin
end
