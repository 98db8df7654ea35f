-- Counts by tool: in total, for each ten seconds of the last minute, and for each minute of the last hour.
-- monitor.py names the fields.
local steps = require('steps')
local hashes = require('hashes')

local counts = {}

counts.TOTALS = steps.PREFIX .. 'stats'
counts.WINDOW_MS, counts.WINDOWS = 10000, 6
counts.MINUTE_MS, counts.MINUTES = 60000, 60
counts.UNKNOWN_TOOL = '(unknown)'

-- The present window, or the one that lies `back` before it.
function counts.window_key(step, back)
  return string.format('%s:%d', counts.TOTALS, math.floor(step.now / counts.WINDOW_MS) - back)
end

-- Likewise for a minute, of one tool or of all.
function counts.minute_key(step, back, tool)
  local minute = math.floor(step.now / counts.MINUTE_MS) - back
  return string.format('%sseries:%d%s', steps.PREFIX, minute, tool and ':' .. tool or '')
end

local function keep_for_an_hour(key)
  redis.call('PEXPIRE', key, (counts.MINUTES + 1) * counts.MINUTE_MS)
end

local function add_to_minute(key, amounts)
  for field, amount in pairs(amounts) do redis.call('HINCRBY', key, field, hashes.digits(amount)) end
  keep_for_an_hour(key)
end

local function write(step, tools)
  local window, of_all = counts.window_key(step, 0), {}
  for tool, amounts in pairs(tools) do
    for field, amount in pairs(amounts) do
      redis.call('HINCRBY', counts.TOTALS, field .. ' ' .. tool, hashes.digits(amount))
      redis.call('HINCRBY', window, field .. ' ' .. tool, hashes.digits(amount))
      of_all[field] = (of_all[field] or 0) + amount
    end
    add_to_minute(counts.minute_key(step, 0, tool), amounts)
  end
  add_to_minute(counts.minute_key(step, 0), of_all)
  redis.call('PEXPIRE', window, (counts.WINDOWS + 1) * counts.WINDOW_MS)
end

function counts.add(step, tool, field, amount)
  local tools = steps.buffer(step, write)
  tools[tool] = tools[tool] or {}
  tools[tool][field] = (tools[tool][field] or 0) + amount
end

-- Notes how many calls wait, once a minute.
function counts.sample_waiting(step)
  local minute, lanes = counts.minute_key(step, 0), require('lanes')
  if redis.call('HSETNX', minute, 'w -', '0') == 0 then return end
  keep_for_an_hour(minute)
  for lane, depth in pairs(lanes.depths(step)) do
    if lane ~= lanes.FOLLOWUPS then
      redis.call('HINCRBY', minute, 'w -', hashes.digits(depth))
      add_to_minute(counts.minute_key(step, 0, select(2, lanes.split(lane))), {['w -'] = depth})
    end
  end
end

return counts
