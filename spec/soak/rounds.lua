--- Mixed load under random kills and stops, in rounds that share one heap and each end with a check
--- for leaks. It is a program of its own, since forks of busted would spend their time collecting.
local act = require "spec.soak.actor"
local leaks = require "spec.support.leaks"
local shstore = require "shstore"
local support = require "spec.support"

local ROLES = { "child", "child", "child", "stranger" }
-- This actor is stopped like the rest, but never killed, so that what it leaks adds up.
local SPARED = 1
-- A kill would also end a hang, so each storm is followed by a calm in which all must move on.
local STORMS_PER_ROUND, KILLS_PER_STORM = 12, 20
-- Kills are paced by the work done, so that a busy machine tests the same thing more slowly.
local ACTIVITIES_PER_KILL = 12
local LONGEST_STOP, LONGEST_LULL = 0.03, 0.25
local PICKS_PER_LIST = 4

-- The root of the run adopts orphans and the manager. What it has now is not the soak's to kill.
local ROOT, HARNESS = tonumber(os.getenv "SPEC_ROOT_PID"), {}
for _, pid in ipairs(support.descendants(ROOT)) do
  HARNESS[pid] = true
end

local Round = {}
Round.__index = Round

local function new_round(counts)
  local round = setmetatable({ actors = {}, counts = counts, handles = {}, picks = 0 }, Round)
  round.shared = {
    shstore.new("int32", #ROLES + 1),
    shstore.channel(8),
    shstore.channel(8, { shared = "name" }),
    shstore.mutex(),
    shstore.new("int32", 2),
    shstore.dict(),
    shstore.dict { shared = "name", bytes = 2 ^ 16 }:set("count", 0),
    shstore.topic { keep = 3 },
    shstore.topic { keep = 2, shared = "name" },
  }
  round.board = round.shared[1]
  for i, object in ipairs(round.shared) do
    round.handles[i] = object:share()
  end
  return round
end

function Round:start_actor(number)
  local args = { ROLES[number], number, math.random(2 ^ 30), unpack(self.handles) }
  if ROLES[number] == "stranger" then
    self.actors[number] = support.start('require "spec.soak.actor"(...)', { args = args })
  else
    self.actors[number] = support.fork(function()
      act(unpack(args))
    end)
  end
end

--- Raises if an actor has ended in any way but by a kill.
function Round:replace_the_dead()
  for number in ipairs(ROLES) do
    local actor = self.actors[number]
    local outcome = actor and actor:poll()
    if outcome and outcome.signal ~= "KILL" then
      actor:get()
      error "an actor left before its round was over"
    elseif outcome or not actor then
      self:start_actor(number)
    end
  end
end

function Round:activities()
  local total = 0
  for number in ipairs(ROLES) do
    total = total + self.board:atomic_load(number)
  end
  return total
end

function Round:await_activities(count, seconds)
  local goal, deadline = self:activities() + count, support.now() + seconds
  support.wait_until(function()
    return self:activities() >= goal or support.now() > deadline
  end)
end

function Round:title_of(pid)
  if support.is_windows then
    -- Processes have no titles there, but only pools start any.
    local parent, this = self.parents[pid], support.pid()
    return parent ~= this and (self.parents[parent] == this and "pool" or "w")
  end
  return (support.read_file("/proc/" .. pid .. "/comm") or ""):match "^shstore%-(%a+)"
end

--- Any live process that the soak started. Listing them is slow, so a list serves a few times.
function Round:pick_process()
  while true do
    if self.picks % PICKS_PER_LIST == 0 then
      self.pids, self.parents = support.descendants(ROOT)
    end
    self.picks = self.picks + 1
    local pid = self.pids[math.random(#self.pids)]
    if not HARNESS[pid] and support.is_alive(pid) then
      return pid
    end
  end
end

local KINDS = { w = "workers", pool = "supervisors", manager = "managers" }

function Round:kill(pid)
  if pid ~= self.actors[SPARED].pid and support.is_alive(pid) then
    local kind = KINDS[self:title_of(pid)] or "others"
    support.kill(pid)
    self.counts.kills, self.counts[kind] = self.counts.kills + 1, self.counts[kind] + 1
  end
end

--- The stopped one may have any lock, so this process must not use the heap meanwhile.
function Round:stop_for_a_while(pid)
  support.kill(pid, "STOP")
  self.counts.stops = self.counts.stops + 1
  self:await_activities(ACTIVITIES_PER_KILL, math.random() * LONGEST_STOP)
  self:kill(self:pick_process())
  support.kill(pid, "CONT")
end

function Round:storm()
  local goal = self.counts.kills + KILLS_PER_STORM
  while self.counts.kills < goal do
    self:replace_the_dead()
    self:await_activities(math.random(0, 2 * ACTIVITIES_PER_KILL), LONGEST_LULL)
    local strike = math.random(4) == 1 and self.stop_for_a_while or self.kill
    strike(self, self:pick_process())
  end
end

function Round:calm()
  for number in ipairs(ROLES) do
    local before = self.board:atomic_load(number)
    support.wait_until(function()
      self:replace_the_dead()
      return self.board:atomic_load(number) > before + 1
    end, ("actor %d, which hangs"):format(number))
  end
end

function Round:finish()
  self.board:atomic_store(#self.board, 1)
  for _, actor in ipairs(self.actors) do
    if actor:wait().signal ~= "KILL" then
      actor:get()
    end
  end
  self.counts.activities = self.counts.activities + self:activities()
  for _, object in ipairs(self.shared) do
    object:release()
  end
end

local counts = setmetatable({}, {
  __index = function()
    return 0
  end,
})
local started, seconds = support.now(), tonumber(arg[1])

local function is_time_up()
  return support.now() > started + seconds
end

math.randomseed(os.time())
-- A process keeps its heap from first use on, which is no leak.
shstore.new("int8", 1):release()
repeat
  local before = leaks.snapshot()
  local round = new_round(counts)
  for _ = 1, STORMS_PER_ROUND do
    round:storm()
    round:calm()
    if is_time_up() then
      break
    end
  end
  round:finish()
  local leaked = leaks.since(before)
  assert(#leaked == 0, table.concat(leaked, "\n"))
  counts.rounds = counts.rounds + 1
until is_time_up()

counts.seconds = math.floor(support.now() - started)
local summary = "$seconds s, $rounds rounds, $activities activities, $stops stops, $kills kills "
  .. "($workers workers, $supervisors supervisors, $managers managers, $others others)"
io.write((summary:gsub("%$(%a+)", counts)))
