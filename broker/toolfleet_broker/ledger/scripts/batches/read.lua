#!lua flags=no-writes
-- Reads a page of a batch's results.
-- In:  batch, skip (the chunks that were read before), with_head.
-- Out: page, unless there is no such batch.
local steps = require('steps')
local batches = require('batches')
local reading = require('reading')

return steps.read(function(step, request)
  local batch = batches.find(step, request.batch)
  return {page = batch and reading.page(step, batch, request.skip, request.with_head)}
end)
