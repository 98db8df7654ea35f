#!lua flags=no-writes
-- Reads counts.
-- In:  windows (how many of the latest; none for the totals).
-- Out: counts (amounts by field, summed over the windows), and the ms that the windows span.
local steps = require('steps')
local hashes = require('hashes')
local counts = require('counts')

return steps.read(function(step, request)
  if not request.windows then return {counts = hashes.all(counts.TOTALS)} end
  local sums = {}
  for back = 0, request.windows - 1 do
    for field, amount in pairs(hashes.all(counts.window_key(step, back))) do
      sums[field] = hashes.digits((sums[field] or 0) + amount)
    end
  end
  return {counts = sums, span = (request.windows - 1) * counts.WINDOW_MS + step.now % counts.WINDOW_MS}
end)
