#!lua flags=no-writes
-- Reads the fleet as it is now.
-- In:  nothing.
-- Out: a `Snapshot` of monitor.py.
local steps = require('steps')
local hashes = require('hashes')
local approvals = require('approvals')
local catalog = require('catalog')
local lanes = require('lanes')
local pools = require('pools')
local runners = require('runners')

local function describe_runners(step)
  local live, tools = {}, {}
  for position, id in ipairs(redis.call('ZRANGEBYSCORE', runners.LEASES, step.stamp, '+inf')) do
    local runner = hashes.get(runners.key(id), {'worker', 'pool', 'info', 'since', 'trouble'})
    runner.info, runner.calls = cjson.decode(runner.info), redis.call('HLEN', runners.claims_key(id))
    tools[runner.pool] = tools[runner.pool] or pools.tools(runner.pool)
    live[position] = runner
  end
  return live, tools
end

local function describe_lanes(step)
  local found = {}
  for lane, depth in pairs(lanes.depths(step)) do
    local first, kind, tool = lanes.entries(lane, '-inf', '+inf', 1)[1], lanes.split(lane)
    found[#found + 1] = {kind = kind, tool = tool, depth = depth, since = first and cjson.decode(first.encoded).since}
  end
  return found
end

return steps.read(function(step)
  local live, tools = describe_runners(step)
  local entries = hashes.all(catalog.ENTRIES)
  for tool, entry in pairs(entries) do entries[tool] = cjson.decode(entry) end
  return {
    now = step.stamp, runners = live, pools = tools, catalog = entries, lanes = describe_lanes(step),
    pending_approvals = redis.call('ZCARD', approvals.listing_key('pending')),
  }
end)
