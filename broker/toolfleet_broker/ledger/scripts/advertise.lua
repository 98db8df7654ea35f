#!lua flags=allow-oom
-- In: name and schema of each tool in one page of a worker's tools.
--include base
mark_format()
return call('HSET', P .. 'schemas', unpack(ARGV, 2))
