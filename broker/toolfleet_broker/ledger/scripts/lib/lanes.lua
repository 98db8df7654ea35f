--include base
-- A lane holds the queued calls of one tool. Its name is a letter and the tool's name: c for calls,
-- s for calls that crashed twice, p for probes. The lane "e" holds the fleet's own errands.
-- An entry names calls of one batch, and entries sort as text:
--   <turn> <queued at> <batch> <f: first attempt | r: released> <calls left> <next chunk | -> <indexes>
local LANE, DEPTH = P .. 'lane:', P .. 'depth'
local ENTRY = '^(%d+) (%d+) (%S+) (%a) (%d+) (%S+) (.+)$'
local depth_changes, fresh_lanes = {}, {}
local own_group -- Set by a worker's exchange.

local last_turn, first_turn
local function next_turn(behind)
  last_turn = last_turn and last_turn + 1 or call('INCR', P .. 'turn')
  first_turn = first_turn or last_turn
  return string.format('%013d', last_turn + behind)
end

local function change_depth(lane, by)
  depth_changes[lane] = (depth_changes[lane] or 0) + by
end

-- New entries are written together, before anything reads a lane.
local unwritten = {}
local function add_entry(lane, entry)
  local list = unwritten[lane] or {}
  list[#list + 1], list[#list + 2] = '0', entry
  unwritten[lane], fresh_lanes[lane] = list, true
  change_depth(lane, 0)
end

local function write_entries()
  for lane, list in pairs(unwritten) do
    for first = 1, #list, 1000 do call('ZADD', LANE .. lane, unpack(list, first, math.min(first + 999, #list))) end
  end
  unwritten = {}
end

local function enqueue(lane, turn, id, kind, calls, chunk)
  add_entry(lane, turn .. ' ' .. NOW .. ' ' .. id .. ' ' .. kind .. ' ' .. digits(calls) .. ' ' .. chunk)
  change_depth(lane, calls)
end

local function requeue(lane, id, index)
  call('HDEL', BATCH .. id, 's' .. index)
  enqueue(lane, next_turn(0), id, 'r', 1, '- ' .. index)
end

-- Publishes the Celery message for a group's slice, unless one is on its way. The mark expires, so a
-- lost message holds up no later one. `hops` counts the full workers that have passed it on.
local function open_slice(group, hops)
  if call('SET', P .. 'open:' .. group, hops, 'NX', 'PX', '250') and call('LLEN', group) == 0 then
    call('LPUSH', group, '{"body":"[[],{},{}]","content-type":"application/json","content-encoding":"utf-8",'
      .. '"headers":{"task":"toolfleet.slice","id":"slice"},"properties":{"delivery_tag":"slice",'
      .. '"delivery_info":{"exchange":"","routing_key":"' .. group .. '"}}}')
  end
end

finishers[#finishers + 1] = function()
  write_entries()
  if last_turn ~= first_turn then call('SET', P .. 'turn', digits(last_turn)) end
  local total, waiting = 0, {}
  for lane, by in pairs(depth_changes) do
    if by ~= 0 then count(DEPTH, lane, by) end
    total = total + by
    if call('EXISTS', LANE .. lane) == 0 then
      call('SREM', P .. 'ready', lane)
    elseif fresh_lanes[lane] then
      call('SADD', P .. 'ready', lane)
      waiting[#waiting + 1] = lane
    end
  end
  if total ~= 0 then count(DEPTH, '*', total) end
  if #waiting == 0 then return end
  local groups = call('HGETALL', P .. 'groups')
  for i = 1, #groups, 2 do
    local group = groups[i]
    if group ~= own_group or groups[i + 1] ~= '1' then
      for _, lane in ipairs(waiting) do
        if lane == 'e' or call('HEXISTS', P .. 'group:' .. group, string.sub(lane, 2)) == 1 then
          open_slice(group, '0')
          break
        end
      end
    end
  end
end
