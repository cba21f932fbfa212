--- Another library, measured in a child process that lives for the whole run and is idle between
--- its turns. The child first prints its version. It then answers each line of tab-separated
--- fields with one line, and exits at the end of its input:
---
---   list   WORK                          the configurations that can do it, separated by tabs
---   open   WORK  CONFIGURATION           "ok", once it is ready and has checked a whole result
---   run    WORK  CONFIGURATION  TIMES    the seconds that so many pieces of work took
---   p99    WORK  CONFIGURATION  SECONDS  the 99th percentile of the pieces done in that time
---   close  WORK  CONFIGURATION           "ok"
local bench = require "bench.support"
local measure = require "bench.support.measure"
local namespace = require "spec.support.linux.namespace"
local report = require "bench.support.report"
local support = require "spec.support"

local peer = {}

local PATIENCE, TRIAL_ROUNDS = 60, 3

-- One piece of work that takes this long, and this many times the quickest, is not bad luck.
local HOPELESS_SECONDS, HOPELESS_RATIO = 0.1, 2

--- Whether peers get a /dev/shm of their own, which takes with it whatever they leave there.
peer.is_isolated = namespace.is_permitted()

---@class bench.Peer
---@field name string
---@field private child spec.Child
---@field private trials table<string, table> by work
local Peer = {}
Peer.__index = Peer

---@private
function Peer:ask(...)
  local request = table.concat({ ... }, "\t")
  self.child:write(request .. "\n")
  local answered, answer = pcall(self.child.read_line, self.child, PATIENCE)
  return answered and answer or error(("%s, asked to %s: %s"):format(self.name, request, answer), 0)
end

local function is_running(pid)
  for _, thread in ipairs(support.list_directory(("/proc/%d/task"):format(pid))) do
    if support.process_state(thread) == "R" then
      return true
    end
  end
  return false
end

-- OpenMP's threads spin for a while after their work, and would take a core from the next case.
---@private
function Peer:wait_idle()
  local pids = support.descendants(self.child.pid)
  pids[#pids + 1] = self.child.pid
  for _, pid in ipairs(pids) do
    support.wait_until(function()
      return not is_running(pid)
    end, self.name .. " to be idle")
  end
end

---@private
---@return bench.Case
function Peer:configured(work, configuration)
  local function asking(verb)
    return function(amount)
      local answer = self:ask(verb, work, configuration, amount)
      self:wait_idle()
      return answer ~= "ok" and assert(tonumber(answer), answer) or nil
    end
  end
  return {
    name = configuration,
    setup = asking "open",
    run = asking "run",
    p99 = asking "p99",
    teardown = asking "close",
  }
end

-- Racing the configurations that have no chance would take most of the run.
local function race(cases)
  local seconds, least, contenders = {}, math.huge, {}
  for _, case in ipairs(cases) do
    case.setup()
    seconds[case] = case.run(1)
    least = math.min(least, seconds[case])
  end
  for _, case in ipairs(cases) do
    if seconds[case] < math.max(HOPELESS_SECONDS, HOPELESS_RATIO * least) then
      contenders[#contenders + 1] = case
    end
  end
  local rounds = #contenders > 1 and measure.rounds(contenders, TRIAL_ROUNDS) or {}
  for _, case in ipairs(cases) do
    case.teardown()
    seconds[case] = rounds[case.name] and measure.summary(rounds[case.name]).median or seconds[case]
  end
  return seconds
end

---@private
---@return { name: string, median: number }[] configurations best first
function Peer:try_configurations(work)
  local cases, tried = {}, {}
  for configuration in self:ask("list", work):gmatch "[^\t]+" do
    cases[#cases + 1] = self:configured(work, configuration)
  end
  if #cases == 1 then
    return { { name = cases[1].name } }
  end
  for case, seconds in pairs(race(cases)) do
    tried[#tried + 1] = { name = case.name, median = seconds }
  end
  table.sort(tried, function(a, b)
    return a.median < b.median
  end)
  return tried
end

--- This peer doing `work` in its fastest configuration. The winner is measured afresh, so that the
--- luck that helped it win is not in its figure.
---@param name? string the peer's own by default
---@return bench.Case
function Peer:best(work, name)
  local tried = self.trials[work] or self:try_configurations(work)
  local case = self:configured(work, tried[1].name)
  self.trials[work] = tried
  case.name, case.tried = name or self.name, #tried > 1 and tried or nil
  return case
end

function Peer:stop()
  self.child:get()
end

--- Starts a peer. One that is not installed prints "missing: " and a reason for its version.
---@param command string[]
---@param private? string[] directories, besides /dev/shm, that it should have to itself
---@return bench.Peer? peer nil, after saying so, if it is not installed
function peer.start(name, command, private)
  local tmpfs = { ["/dev/shm"] = 0 }
  for _, directory in ipairs(private or {}) do
    tmpfs[directory] = 0
  end
  local child = support.start(command, { tmpfs = peer.is_isolated and tmpfs or nil })
  local version = child:read_line(PATIENCE)
  local reason = version:match "^missing: (.*)"
  if reason then
    child:get()
    return bench.skip(name, reason)
  end
  report.version(name, version)
  return setmetatable({ name = name, child = child, trials = {} }, Peer)
end

return peer
