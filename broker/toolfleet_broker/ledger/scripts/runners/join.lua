#!lua flags=allow-oom
-- Gives a runner its lease, and tells the fleet of its worker's tools.
-- In:  a `Member` of runners.py.
-- Out: nothing.
local steps = require('steps')
local catalog = require('catalog')
local pools = require('pools')
local runners = require('runners')

return steps.write(function(step, member)
  if redis.call('ZADD', runners.LEASES, step.now + member.lease, member.runner) == 1 then
    redis.call('HSET', runners.key(member.runner), 'worker', member.worker, 'pool', member.pool,
      'info', cjson.encode(member.info), 'since', step.stamp, 'exchange', '0', 'told', '0')
    pools.add_runner(member.pool, member.wake_message, member.worker_tools)
    require('inquiries').add_newcomer(step, member.runner)
  end
  for _, tool in ipairs(member.tools) do
    -- Only those who serve a tool may change what is known of it.
    redis.call(tool.rule and 'HSET' or 'HSETNX', catalog.ENTRIES, tool.name, cjson.encode(tool.entry))
    if tool.rule then pools.set_rule(member.pool, tool.name, cjson.encode(tool.rule)) end
  end
end)
