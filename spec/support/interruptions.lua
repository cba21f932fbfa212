--- Sweeps that strike at each moment of a call in turn: with an error that is none of the call's
--- own, or with code that meddles. docs/internals/testing.md describes them.
local fail_nth_allocation = require "spec.support.allocator"
local scope = require "spec.support.scope"

local interruptions = {}

local THIS_FILE = debug.getinfo(1, "S").source
-- Since 2023, LuaJIT prints a finalizer's error and goes on.
local FINALIZERS_RAISE = not jit.version:find "^LuaJIT 2%.1%.%d%d%d"

--- Each way to strike is `(nth, action, fn, ...) -> has_struck, ok, ...`.

local function after_instructions(count, action, fn, ...)
  local has_struck = false
  local function finish(...)
    debug.sethook()
    return has_struck, ...
  end
  debug.sethook(function()
    debug.sethook()
    -- What the call has returned is the caller's to lose, so this file's instructions are spared.
    has_struck = debug.getinfo(2, "S").source ~= THIS_FILE
    if has_struck then
      action()
    end
  end, "", count)
  return finish(pcall(fn, ...))
end

--- How many of those come before the call's own.
local instructions_before

local function at_instruction(nth, ...)
  if not instructions_before then
    local count, nothing = 0, assert(loadstring "")
    while not after_instructions(count + 1, nothing, nothing) do
      count = count + 1
    end
    instructions_before = count
  end
  return after_instructions(instructions_before + nth, ...)
end

--- Leaves the collector with `count` calls of `finalizer` to make, and deep enough in debt that it
--- makes one wherever it gets a turn. Returns what undoes that.
local function queue_finalizers(count, finalizer)
  local has_begun = false
  local pause, multiplier = collectgarbage("setpause", 0), collectgarbage("setstepmul", 200)
  local model = newproxy(true)
  getmetatable(model).__gc = function()
    has_begun = true
    finalizer()
  end
  collectgarbage "stop"
  for _ = 1, count + 64 do
    newproxy(model)
  end
  model = nil -- luacheck: ignore 311
  repeat
    collectgarbage "step"
  until has_begun
  collectgarbage("setstepmul", 1)
  collectgarbage("restart", -1)
  return function()
    collectgarbage("setpause", pause)
    collectgarbage("setstepmul", multiplier)
    repeat -- only the end of the cycle clears the debt
    until collectgarbage "step"
  end
end

local function at_collection(nth, action, fn, ...)
  local left, is_armed = nth, false
  local undo = queue_finalizers(nth, function()
    if is_armed then
      left = left - 1
      if left == 0 then
        action()
      end
    end
  end)
  local function finish(...)
    is_armed = false
    undo()
    return left <= 0, ...
  end
  is_armed = true
  return finish(pcall(fn, ...))
end

local function at_allocation(nth, _, fn, ...)
  return fail_nth_allocation(nth, fn, ...)
end

--- Calls `turn(strike)` until its call ends before the moment comes. Returns how many it struck.
local function sweep(name, way, judge, stride, turn)
  stride = not os.getenv "SPEC_EXHAUSTIVE" and stride or 1
  local nth, has_struck = 1 - stride, true
  local function finish(struck, ...)
    has_struck = struck
    judge(struck, ...)
    return ...
  end
  local function strike(action, fn, ...)
    return finish(way(nth, action, fn, ...))
  end
  while has_struck do
    nth, has_struck = nth + stride, nil
    local passed, problem = xpcall(turn, debug.traceback, strike)
    if not passed then
      problem = type(problem) == "table" and problem.message or problem
      error(("with %s number %d: %s"):format(name, nth, tostring(problem)), 0)
    end
    assert(has_struck ~= nil, "the turn did not call strike")
  end
  return (nth - 1) / stride
end

local function interpret_everything()
  local was_on = jit.status()
  jit.off()
  jit.flush()
  scope.defer(function()
    if was_on then
      jit.on()
    end
  end)
end

local ERRORS = {
  { "Ctrl-C at instruction", at_instruction, "interrupted!" },
  { "a failure of allocation", at_allocation, "not enough memory" },
  FINALIZERS_RAISE and { "an error in finalizer", at_collection, "a finalizer raised" } or nil,
}

--- Calls `turn(strike)` once for each moment at which an error can arrive: from a hook at each VM
--- instruction, from each allocation, and from a finalizer at each turn of the collector.
--- `strike(fn, ...)` gives what `pcall` would, and fails the spec if the error is swallowed or
--- replaced, or if the call raises with none.
function interruptions.each_error(turn, stride)
  interpret_everything()
  local moments = 0
  for _, kind in ipairs(ERRORS) do
    local name, way, text = unpack(kind)
    local function raise()
      error(text, 0)
    end
    local function judge(has_struck, ok, problem)
      assert(not (has_struck and ok), "the error was swallowed")
      assert(ok or has_struck and tostring(problem):find(text, 1, true), problem)
    end
    moments = moments
      + sweep(name, way, judge, stride, function(strike)
        turn(function(...)
          return strike(raise, ...)
        end)
      end)
  end
  assert(moments > 0, "the call has no moment to strike at")
end

local MEDDLERS = { ["a hook at instruction"] = at_instruction, finalizer = at_collection }

--- Calls `turn(strike)` once for each VM instruction and each turn of the collector.
--- `strike(meddle, fn, ...)` runs `meddle()` at that moment, from a hook or a finalizer, and gives
--- what `pcall(fn, ...)` would. An error in `meddle` fails the spec.
function interruptions.each_finalizer(turn, stride)
  interpret_everything()
  local moments = 0
  for name, way in pairs(MEDDLERS) do
    local failure
    local function judge()
      assert(not failure, failure)
    end
    moments = moments
      + sweep(name, way, judge, stride, function(strike)
        turn(function(meddle, ...)
          return strike(function()
            local ok, problem = pcall(meddle)
            failure = not ok and "the meddling raised: " .. tostring(problem)
          end, ...)
        end)
      end)
  end
  assert(moments > 0, "the call has no moment to strike at")
end

return interruptions
