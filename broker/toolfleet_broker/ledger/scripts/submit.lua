#!lua
-- Stores batches, queues their calls and opens a slice. Without `allow-oom`, a full Redis refuses it whole.
-- In: the limit of waiting calls a queue; then, for each batch, a plan as JSON and its hash fields.
-- Out: {now, an answer for each batch}: 'new', 'same <id>', 'conflict <id>', 'full <queue>', 'unknown', 'gone'.
--include timers
mark_format()
local limit, waiting = tonumber(ARGV[2]), tonumber(call('HGET', DEPTH, '*') or 0)
local CATALOG = P .. 'catalog'
local advertised, known = call('EXISTS', CATALOG) == 1, {}

local function is_known(lane)
  if known[lane] == nil then known[lane] = call('HEXISTS', CATALOG, string.sub(lane, 2)) == 1 end
  return known[lane]
end

local function full_queue(entries)
  local depths, changes, queues = call('HGETALL', DEPTH), {}, {}
  for i = 1, #depths, 2 do changes[#changes + 1] = {depths[i], tonumber(depths[i + 1])} end
  for lane, by in pairs(depth_changes) do changes[#changes + 1] = {lane, by} end
  local function add(lane, calls)
    local entry = call('HGET', CATALOG, string.sub(lane, 2))
    local queue = entry and cjson.decode(entry).queue or 'default'
    queues[queue] = (queues[queue] or 0) + calls
    return queue
  end
  for _, change in ipairs(changes) do
    if change[1] ~= '*' then add(change[1], change[2]) end
  end
  for _, entry in ipairs(entries) do
    local queue = add(entry[1], entry[2])
    if queues[queue] > limit then return queue end
  end
end

-- A Celery task that repeats a key still needs its own answer when the first batch ends.
local function repeat_of(id, plan)
  local key = BATCH .. id
  local n, settled, fingerprint = unpack(call('HMGET', key, 'n', 'done', 'fingerprint'))
  if not n then return nil end
  if fingerprint ~= plan.fingerprint then return 'conflict ' .. id end
  if plan.reply and add_word(key, 'follow', plan.reply[1]) then
    call('HSET', key, 'f:' .. plan.reply[1], plan.reply[2])
    if n == settled then follow_up(id, plan.reply[1]) end
  end
  return 'same ' .. id
end

-- A child batch ends with the call that submitted it, and that call gives up its slot meanwhile.
local function adopt(id, parent, index)
  local stopped, state = unpack(call('HMGET', BATCH .. parent, 'stop', 's' .. index))
  if stopped then return stop(id, 'the call that submitted it was stopped') end
  if not state then return end
  add_word(BATCH .. parent, 'k' .. index, id)
  notify(string.match(state, ' (.*)$'), 'lend ' .. parent .. ' ' .. index)
end

local function submit(plan, first)
  local id, key = plan.id, BATCH .. plan.id
  if call('EXISTS', key) == 1 then return 'same ' .. id end
  local earlier = plan.alias and call('GET', P .. 'key:' .. plan.alias)
  local answer = earlier and repeat_of(earlier, plan)
  if answer then return answer end
  local calls = 0
  for _, entry in ipairs(plan.entries) do
    if advertised and not is_known(entry[1]) then return 'unknown' end
    calls = calls + entry[2]
  end
  local queue = waiting + calls > limit and full_queue(plan.entries)
  if queue then return 'full ' .. queue end
  waiting = waiting + calls

  if plan.staged then
    local stage = P .. 'staging:' .. id
    if call('HLEN', stage) ~= plan.staged then return 'gone' end
    call('RENAME', stage, key)
    call('PERSIST', key)
  end
  local turn = next_turn(0)
  call('HSET', key, 'created', NOW, 'turn', turn, unpack(ARGV, first, first + plan.texts - 1))
  for _, entry in ipairs(plan.entries) do enqueue(entry[1], turn, id, 'f', entry[2], entry[3]) end
  if plan.alias then call('SET', P .. 'key:' .. plan.alias, id) end
  if plan.deadline then
    call('HSET', key, 'deadline', now + plan.deadline)
    call('ZADD', TIMERS, now + plan.deadline, 'deadline ' .. id)
  end
  if plan.reply then keep_chord_alive(id) end
  -- Results that the producer gave itself are stored as chunks already. If that is all, the batch is done.
  if calls == 0 then finish(id, ledger_of(id)) end
  if plan.parent then adopt(id, plan.parent[1], plan.parent[2]) end
  return 'new'
end

local answers, at = {now}, 3
while at <= #ARGV do
  local plan = cjson.decode(ARGV[at])
  answers[#answers + 1] = submit(plan, at + 1)
  at = at + 1 + plan.texts
end
return done(answers)
