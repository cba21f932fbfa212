--- Checks that the JIT compiles a loop.
local scope = require "spec.support.scope"
local util = require "jit.util"

local compiled = {}

local function trace_events(fn)
  local source = debug.getinfo(fn, "S").source
  local own, seen = {}, { loops = 0, problems = {} }
  local function listen(event, trace, func, pc, reason)
    if event == "start" then
      own[trace] = util.funcinfo(func).source == source
    elseif event == "stop" then
      local link = util.traceinfo(trace).linktype
      seen.loops = seen.loops + (own[trace] and link == "loop" and 1 or 0)
      seen.stitched = seen.stitched or link == "stitch"
    elseif event == "abort" then
      local where = util.funcinfo(func, pc).loc or "a built-in"
      table.insert(seen.problems, ("trace error %s at %s"):format(reason, where))
    end
  end
  jit.flush()
  jit.attach(listen, "trace")
  local ok, problem = pcall(fn)
  jit.attach(listen)
  assert(ok, problem)
  return seen
end

--- Runs `fn`, and raises unless a loop in its file became a trace that goes round by itself, with
--- no hot call out to a C function. The loop should make at least a thousand turns.
---@param fn function
function compiled.assert_compiled(fn)
  if not jit.status() then
    scope.skip "the JIT is off"
  end
  local seen = trace_events(fn)
  if seen.stitched then
    error("a trace ended at a call that the JIT cannot compile", 2)
  elseif seen.loops == 0 then
    error("no loop was compiled\n" .. table.concat(seen.problems, "\n"), 2)
  end
end

return compiled
