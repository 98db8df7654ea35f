-- A user's Celery app may keep its keys in another database than the fleet.
local databases = {}

-- Runs `work` in database `db`. Many managed services refuse SELECT, so it is sent only where it is needed.
function databases.within(db, own_db, work)
  if db == own_db then return work() end
  redis.call('SELECT', db)
  local value = work()
  redis.call('SELECT', own_db)
  return value
end

return databases
