-- Redis hashes as Lua tables.
local hashes = {}

local SMALL = {[0] = '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '10', '11', '12', '13', '14', '15', '16'}

-- A whole number as text. Redis's own conversion is slow, and may write an exponent.
function hashes.digits(number)
  return SMALL[number] or string.format('%d', number)
end

-- The fields that `names` lists, by name. An absent one is false.
function hashes.get(key, names)
  local record, values = {}, redis.call('HMGET', key, unpack(names))
  for position = 1, #names do record[names[position]] = values[position] end
  return record
end

function hashes.all(key)
  local record, flat = {}, redis.call('HGETALL', key)
  for position = 1, #flat, 2 do record[flat[position]] = flat[position + 1] end
  return record
end

-- Adds to a counter, and leaves no zero behind. Returns the total.
function hashes.count(key, field, by)
  local total = redis.call('HINCRBY', key, field, hashes.digits(by))
  if total <= 0 then redis.call('HDEL', key, field) end
  return total
end

-- A field's value that is a JSON list, or absent.
function hashes.list(value)
  return value and cjson.decode(value) or {}
end

-- Adds to such a list. Returns whether the item is new.
function hashes.add_to_list(key, field, item)
  local list = hashes.list(redis.call('HGET', key, field))
  for _, old in ipairs(list) do
    if old == item then return false end
  end
  list[#list + 1] = item
  redis.call('HSET', key, field, cjson.encode(list))
  return true
end

return hashes
