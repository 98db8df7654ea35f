#!lua flags=no-writes
-- Reads calls of one batch, from the batch or from its kept failures.
-- In:  batch, indexes (the highest first), with_head.
-- Out: unless neither is there, a `StoredCalls` of search.py. It has fewer calls than were asked for if they
--      are large. Results that are not among the failures are in the batch's own pages, and `page` is the first.
local steps = require('steps')
local hashes = require('hashes')
local batches = require('batches')
local failures = require('failures')
local listings = require('listings')
local reading = require('reading')

local MOST_BYTES = 1048576
local OF_FAILED = {'status', 'about', 'call', 'grant', 'replayed', 'resolution'}
local OF_OTHERS = {'call', 'grant', 'granted', 'state', 'log', 'progress'}

local function read_fields(hash, kinds, index)
  local names, call = {}, {}
  for position, kind in ipairs(kinds) do names[position] = kind .. ':' .. index end
  for position, value in ipairs(redis.call('HMGET', hash, unpack(names))) do call[kinds[position]] = value or nil end
  return call
end

return steps.read(function(step, request)
  local batch, failed = batches.find(step, request.batch), failures.key(request.batch)
  local hash, has_failures = batch and batch.hash or failed, redis.call('EXISTS', failed) == 1
  local stored = hashes.get(hash, {'calls', 'tools', 'tool_of', 'created', 'turn', 'root_turn', 'owner'})
  if not stored.tools or request.indexes[1] >= tonumber(stored.calls) then return end
  local tools, bytes, chunks, wants_page = cjson.decode(stored.tools), 0, {}, false
  local found = {place = listings.place(stored.created, stored.turn), owner = stored.owner, calls = {}, chunks = {}}
  local resent = has_failures and redis.call('HGET', failed, 'resent')
  local may_be_rerun = has_failures and require('doubt').may_have_lost_reruns(stored.root_turn or stored.turn)
  local function attach(text)
    bytes = bytes + #(text or '')
    return steps.attach(step, text)
  end
  for _, index in ipairs(request.indexes) do
    if bytes >= MOST_BYTES then break end
    local call = has_failures and read_fields(failed, OF_FAILED, index) or {}
    if not call.status and batch then call = read_fields(hash, OF_OTHERS, index) end
    local about = call.about and cjson.decode(call.about) or {}
    if about.chunk and not chunks[about.chunk] then
      chunks[about.chunk] = true
      table.insert(found.chunks, attach(redis.call('HGET', failed, batches.chunk_field(about.chunk))))
    end
    wants_page = wants_page or not (call.status or call.call)
    table.insert(found.calls, {
      index = index, tool = listings.tool_at(tools, stored.tool_of, index), worker = about.worker,
      kept = call.status ~= nil, replayed = call.replayed, resolution = attach(call.resolution),
      call = attach(call.call), grant = attach(call.grant or call.granted), state = attach(call.state),
      log = attach(call.log), progress = attach(call.progress), holds_values = about.holds_values,
      resent = call.status and resent, is_old = about.is_old,
      in_doubt = call.status and (about.in_doubt or may_be_rerun),
    })
  end
  if request.with_head then
    local heads, options = unpack(redis.call('HMGET', hash, 'heads', 'options'))
    found.head = {calls = attach(heads), options = attach(options), created = stored.created}
  end
  found.page = batch and wants_page and reading.page(step, batch, 0, false)
  return {found = found}
end)
