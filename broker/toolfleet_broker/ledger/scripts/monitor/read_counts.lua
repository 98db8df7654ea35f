#!lua flags=no-writes
-- Reads counts.
-- In:  recent (for the last minute's windows, in place of the totals).
-- Out: counts (amounts by field, summed over the windows), and the ms that the windows span.
local steps = require('steps')
local hashes = require('hashes')
local counts = require('counts')

return steps.read(function(step, request)
  if not request.recent then return {counts = hashes.all(counts.TOTALS)} end
  local sums = {}
  for back = 0, counts.WINDOWS - 1 do
    for field, amount in pairs(hashes.all(counts.window_key(step, back))) do
      sums[field] = hashes.digits((sums[field] or 0) + amount)
    end
  end
  return {counts = sums, span = (counts.WINDOWS - 1) * counts.WINDOW_MS + step.now % counts.WINDOW_MS}
end)
