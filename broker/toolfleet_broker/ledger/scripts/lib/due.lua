-- Fires the timers whose time has come. Workers and waiting clients both do, so deadlines hold with no worker.
local timers = require('timers')

local due = {}

local COST = 2

-- Each takes the step and the timer's subject.
local function timer_actions()
  return {
    retry = require('calls').end_back_off,
    unthrottle = require('limits').unthrottle,
    deadline = require('cancelling').cancel_at_deadline,
    orphan = require('cancelling').cancel_orphan,
    sweep = require('cancelling').sweep,
    keepalive = require('chords').keep_alive,
    closer = require('chords').check,
    approval = require('approvals').on_timer,
    repeats = require('unique').requeue_repeats,
    inquiry = require('inquiries').give_up,
    refusals = require('aftermath').of_refusals,
    trim = require('failures').trim,
  }
end

local function expiry_actions()
  return {
    batch = require('retention').forget_batch,
    staging = require('retention').forget_staging,
    spent = require('retention').forget_spent,
    unique = require('unique').forget,
    bookmarks = require('bookmarks').forget,
    copies = require('copies').forget,
    chord = require('chords').forget,
    starts = require('limits').forget_starts,
    approval = require('approvals').forget,
    permission = require('permissions').forget,
    failures = require('failures').forget,
    death = require('deaths').forget,
    passes = require('passes').retire,
  }
end

local function fire(step, key, load_actions)
  local actions
  while true do
    local timer = timers.first(key)
    if not timer then return math.huge end
    if timer.at > step.now or step.effort <= 0 then return math.max(timer.at - step.now, 0) end
    local kind, subject = timers.take(key, timer)
    step.effort = step.effort - COST
    actions = actions or load_actions()
    actions[kind](step, subject)
  end
end

-- Returns the milliseconds until the next timer, or nil if there is none.
function due.fire(step)
  local wait = fire(step, timers.TIMERS, timer_actions)
  wait = math.min(wait, fire(step, timers.EXPIRIES, expiry_actions))
  return wait < math.huge and wait or nil
end

return due
