--- Kills a process at each step of some work in turn, or fails each of its calls in turn.
--- It needs the build with probes: `make test-probes`.
local ffi = require "ffi"
local files = require "spec.support.files"
local leaks = require "spec.support.leaks"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local support = require "spec.support"

local probes = {}

ffi.cdef [[
  void shstore_probe_arm(volatile void *plan, int reach);
  int shstore_probe_allocations(int change);
]]
local library = ffi.load(assert(package.searchpath("shstore", package.cpath)))

local Plan = ffi.typeof [[struct {
  volatile int32_t action, countdown;
  char prefix[64], fired_at[64];
  volatile int32_t fired_in, passed_count;
  char passed[256][64];
}]]
local ACTIONS = { kill = 0, stop = 1, fail = 2, fail_onward = 3, nothing = 4 }
local REACHES = { self = 1, children = 2, family = 3 }
local O_RDWR = 2
-- Work with more steps than this is probably a loop that goes round once more for each failure.
local MOST_TURNS = 5000
local SECONDS_A_TURN = 60
-- Under wine a child takes a hundred times as long as a fork.
local LEAST_STRIDE = support.is_windows and 7 or 1

---@class spec.Probe
---@field nth integer
---@field private path string
local Probe = {}
Probe.__index = Probe
probes.Probe = Probe

-- Kept outside the probe, which can then be sent to a child that is not forked.
local plans = setmetatable({}, { __mode = "k" })

local function plan_of(probe)
  if not plans[probe] then
    local fd = posix.check(posix.C.open(probe.path, O_RDWR), probe.path)
    plans[probe] = posix.shared(Plan, fd)
    posix.C.close(fd)
  end
  return plans[probe]
end

local function require_probes()
  local found = pcall(function()
    return library.shstore_probe_arm
  end)
  if not found then
    scope.skip "this build has no probes"
  end
end

-- scripts/check-probes.lua reads this log to find the steps that no spec reached.
local function log(action, name)
  local path = os.getenv "SPEC_PROBE_LOG"
  if path and name then
    local file = assert(io.open(path, "a"))
    file:write(action, " ", name, "\n")
    file:close()
  end
end

--- A plan to act at the `nth` step or call whose name starts with `prefix`. It does nothing until
--- it is armed, and fires only once however many processes follow it.
---@param action "kill"|"stop"|"fail"|"fail_onward"
---@param nth integer
---@param prefix? string
---@return spec.Probe
function probes.new(action, nth, prefix)
  require_probes()
  local plan = ffi.string(Plan(ACTIONS[action], nth, prefix or ""), ffi.sizeof(Plan))
  local path = files.write_file(files.tmpdir() .. "/probe", plan)
  local probe = setmetatable({ nth = nth, path = path }, Probe)
  -- Mapped at once, since the work may leave no descriptor to spare.
  plan_of(probe)
  scope.defer(function()
    probe:disarm()
    log(action, (probe:fired()))
  end)
  return probe
end

---@param reach? "self"|"children"|"family" this process (the default), its later forks, or both
function Probe:arm(reach)
  library.shstore_probe_arm(plan_of(self), REACHES[reach or "self"])
  if support.is_windows and (reach or "self") ~= "self" then
    posix.C.setenv("SHSTORE_PROBE", self.path)
  end
end

--- Makes it act once more, at the `nth` step from now.
function Probe:rewind(nth)
  plan_of(self).fired_in, plan_of(self).countdown = 0, nth
end

--- Ends the plan in every process that follows it.
function Probe:disarm()
  plan_of(self).action = ACTIONS.nothing
  library.shstore_probe_arm(nil, 0)
  if support.is_windows then
    posix.C.unsetenv "SHSTORE_PROBE"
  end
end

--- The environment that arms a script or program from its start, with all that it forks or runs.
function Probe:env()
  return { SHSTORE_PROBE = self.path }
end

---@return string? name the step or call at which it fired, if it has
---@return integer? pid
function Probe:fired()
  if plan_of(self).fired_in ~= 0 then
    return ffi.string(plan_of(self).fired_at), plan_of(self).fired_in
  end
end

---@return string[] names of the steps or calls that it has counted
function Probe:passed()
  local names = {}
  for i = 1, plan_of(self).passed_count do
    names[i] = ffi.string(plan_of(self).passed[i - 1])
  end
  return names
end

--- Calls `fn` in this process, armed for just that long. Returns what `pcall` does.
function Probe:pcall(fn, ...)
  local function disarmed(...)
    self:disarm()
    return ...
  end
  self:arm()
  return disarmed(pcall(fn, ...))
end

--- Forks a child that runs `fn` armed.
---@param options? spec.Conditions
---@return spec.Child
function Probe:fork(fn, options)
  return support.fork(function()
    self:arm()
    return fn()
  end, options)
end

--- Forks and waits. Raises if the child failed in any way but being killed by this probe.
---@param options? spec.Conditions
---@return spec.Outcome
function Probe:run(fn, options)
  local child = self:fork(fn, options)
  local outcome = child:wait()
  if outcome.signal ~= "KILL" or select(2, self:fired()) ~= child.pid then
    child:get()
  end
  return outcome
end

local function describe(armed)
  local moments = {}
  for i, probe in ipairs(armed) do
    moments[i] = ("%s (number %d)"):format(probe:fired() or "nothing", probe.nth)
  end
  return "with the probe at " .. table.concat(moments, ", then at ")
end

-- Runs `body` with a probe for each { action, nth, prefix }, and checks for leaks as after a spec.
-- Returns the probes, and how many private allocations were left over.
local function attempt(body, ...)
  support.allow_seconds(SECONDS_A_TURN)
  local before, armed = leaks.snapshot(), {}
  local allocations = library.shstore_probe_allocations(0)
  scope.enter()
  local ok, problem = xpcall(function(...)
    for i, plan in ipairs { ... } do
      assert(plan[2] <= MOST_TURNS, "the work never ran to its end")
      armed[i] = probes.new(unpack(plan))
    end
    body(unpack(armed))
  end, function(raised)
    return type(raised) == "string" and debug.traceback(raised, 2) or raised
  end, ...)
  local problems = table.concat(scope.leave(), "\n")
  if not ok and type(problem) == "table" and (getmetatable(problem) or {}).__type == "pending" then
    error(problem)
  end
  problems = ok and problems .. table.concat(leaks.since(before), "\n") or tostring(problem)
  if problems ~= "" then
    error(describe(armed) .. "\n" .. problems, 0)
  end
  return armed, library.shstore_probe_allocations(0) - allocations
end

-- Returns the probes. A cache stops growing when the same work is done again, and a
-- leak does not.
local function turn(body, ...)
  require_probes()
  local armed, left
  for _ = 1, 4 do
    armed, left = attempt(body, ...)
    if left <= 0 then
      return unpack(armed)
    end
  end
  error(("%s\nleaked %d private allocations each time"):format(describe(armed), left), 0)
end

-- Returns how many turns were harmed, and the names that the last one passed but none fired at.
local function sweep_by_number(action, prefix, body)
  local fired, nth = {}, 1
  local probe = turn(body, { action, nth, prefix })
  while probe:fired() do
    fired[probe:fired()], nth = true, nth + 1
    probe = turn(body, { action, nth, prefix })
  end
  local missed = {}
  for _, name in ipairs(probe:passed()) do
    if not fired[name] then
      missed[#missed + 1] = name
    end
  end
  return nth - 1, missed
end

local function sweep(action, options, body)
  if not body then
    options, body = {}, options
  end
  action = options.action or action
  local turns, missed = sweep_by_number(action, options.prefix, body)
  assert(turns > 0, "the probe never fired")
  -- Processes interleave differently in each turn, so the numbers can pass over a step.
  for _, name in ipairs(missed) do
    turns = turns + sweep_by_number(action, name, body)
  end
  return turns
end

--- Calls `body(probe)` with a probe that kills at the first step, then one for the second, and so
--- on, until the work ends unharmed. `body` sets up, runs the work under the probe, and checks.
---@param options { prefix: string?, action: "stop"? }|fun(probe: spec.Probe) may be left out
---@param body? fun(probe: spec.Probe)
---@return integer steps
function probes.each_step(options, body)
  return sweep("kill", options, body)
end

--- The same, failing each allocation and system call.
---@param options { prefix: string?, action: "fail_onward"? }|fun(probe: spec.Probe) may be left out
---@param body? fun(probe: spec.Probe)
---@return integer calls
function probes.each_call(options, body)
  return sweep("fail", options, body)
end

--- Calls `body(victim, rescuer)` for every step of the work and every step of the recovery from a
--- death there. `body` runs the work under one probe, then the recovery under the other.
---@param options { prefix: string?, recovery_prefix: string?, stride: integer? }|function optional
---@param body? fun(victim: spec.Probe, rescuer: spec.Probe)
---@return integer pairs how many times both were killed
function probes.each_step_and_recovery(options, body)
  if type(options) == "function" then
    options, body = {}, options
  end
  -- Pairs are many, so a long sweep tries only some for each first step, unless asked for all.
  local usual = math.max(options.stride or 1, LEAST_STRIDE)
  local stride = not os.getenv "SPEC_EXHAUSTIVE" and usual or 1
  local first, second, both = 1, 1, 0
  repeat
    local victim, rescuer = turn(
      body,
      { "kill", first, options.prefix },
      { "kill", second, options.recovery_prefix }
    )
    if victim:fired() and rescuer:fired() then
      second, both = second + stride, both + 1
    else
      first, second = first + 1, first % stride + 1
    end
  until not victim:fired()
  assert(both > 0, "no recovery was ever killed")
  return both
end

return probes
