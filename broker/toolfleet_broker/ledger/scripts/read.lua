#!lua flags=allow-oom
-- Reads a batch's results from a chunk on, and has a client told of later ones.
-- In: batch, chunks already read, client or '', 'watch' (when it ends) or 'stream' (at each change), want the head.
-- Out: nil if there is no such batch, or {calls, settled, chunks in all, {chunks}, {heads, options, created}}.
--include base
local key, cursor, client = BATCH .. ARGV[2], tonumber(ARGV[3]), ARGV[4]
local n, settled, chunks = unpack(call('HMGET', key, 'n', 'done', 'chunks'))
if not n then return nil end
settled, chunks = settled or '0', tonumber(chunks or 0)
if client ~= '' and n ~= settled then
  add_word(key, 'watch', client)
  if ARGV[5] == 'stream' then add_word(key, 'stream', client) end
end
local page, bytes = {}, 0
while cursor + #page < chunks and bytes < 1048576 and #page < 2000 do
  page[#page + 1] = call('HGET', key, 'o' .. (cursor + #page + 1))
  bytes = bytes + #page[#page]
end
local head = ARGV[6] == '1' and call('HMGET', key, 'heads', 'meta', 'created') or {}
return {tonumber(n), tonumber(settled), chunks, page, head}
