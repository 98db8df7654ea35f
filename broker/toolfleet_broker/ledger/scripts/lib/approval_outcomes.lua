-- Keeps how an approved call ended with its approval, which outlives the batch.
-- From its approval to its end, the call has the approval's id in its batch's field `approval:<index>`.
local batches = require('batches')

local outcomes = {}

function outcomes.expect(approval)
  redis.call('HSET', batches.key(approval.batch), 'approval:' .. approval.index, approval.id)
end

-- `results` is {indexes, status, summary}. Only a call that is reported alone has a summary.
function outcomes.record(step, batch, results)
  for position, id in ipairs(batches.values(batch, 'approval:', results.indexes)) do
    if id then
      local records = require('approval_records')
      local approval = records.load(id)
      redis.call('HDEL', batch.hash, 'approval:' .. results.indexes[position])
      if approval then
        local summary = not approval.erased and results.summary
        records.update(approval, {outcome = results.status, finished = step.stamp, summary = summary})
        require('approvals').announce('ended')
      end
    end
  end
end

return outcomes
