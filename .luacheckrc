-- What Redis gives a script. `require` comes from the loader in ledger/scripts/__init__.py.
std = 'lua51'
read_globals = {'redis', 'cjson', 'KEYS', 'ARGV'}
max_line_length = 120
