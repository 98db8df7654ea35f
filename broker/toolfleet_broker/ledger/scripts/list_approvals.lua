#!lua flags=allow-oom
-- One page of pending approvals, oldest first, or of the history, newest first.
-- In: 'pending' | 'history', the cursor to start after or '', the page's size, then any tools to filter by.
-- Out: {how many there are in all, whether more follow, {approvals}}.
--include timers
fire_timers()
local listing, size, sets, found, total = ARGV[2], tonumber(ARGV[4]), {}, {}, 0
local newest_first, after = listing == 'history', ARGV[3] ~= '' and '(' .. ARGV[3]
for i = 5, #ARGV do sets[#sets + 1] = P .. listing .. ':' .. ARGV[i] end
if #sets == 0 then sets[1] = P .. listing end
for _, set in ipairs(sets) do
  total = total + call('ZCARD', set)
  local page = newest_first
    and call('ZREVRANGEBYSCORE', set, after or '+inf', '-inf', 'WITHSCORES', 'LIMIT', 0, size + 1)
    or call('ZRANGEBYSCORE', set, after or '-inf', '+inf', 'WITHSCORES', 'LIMIT', 0, size + 1)
  for i = 1, #page, 2 do found[#found + 1] = {page[i], tonumber(page[i + 1]) * (newest_first and -1 or 1)} end
end
table.sort(found, function(a, b) return a[2] < b[2] end)
local approvals, bytes = {}, 0
for i = 1, math.min(size, #found) do
  if bytes >= 1048576 then break end
  approvals[i] = read_approval(found[i][1])
  bytes = bytes + #(approvals[i][7] or '')
end
return done({total, #found > #approvals and 1 or 0, approvals})
