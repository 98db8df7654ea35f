#!lua flags=allow-oom
-- Marks a kept failure as replayed, or as dealt with. The first mark of each kind stands.
-- In:  batch, index, tool, by, and either replayed_as (a batch) or resolution (opaque).
-- Out: nothing.
local steps = require('steps')
local events = require('events')
local failures = require('failures')

return steps.write(function(step, request)
  local id, index, replayed_as = request.batch, request.index, request.replayed_as
  local field = replayed_as and 'replayed' or 'resolution'
  if not failures.mark(step, id, index, field, replayed_as or steps.text(request.resolution)) then return end
  events.record_action(step, replayed_as and 'call.replayed' or 'call.resolved',
    {batch_id = id, index = index, tool = request.tool, by = request.by, replayed_as = replayed_as})
end)
