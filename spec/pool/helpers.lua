--- What the pool's specs share. Jobs may use this module too, under any start method.
local ffi = require "ffi"
local shstore = require "shstore"

local helpers = {}

local is_windows = jit.os == "Windows"

--- The start method of a pool that chooses none, and how `helpers.crash` and a kill are reported.
helpers.USUAL = is_windows and "spawn" or "fork"
helpers.CRASHED = is_windows and "killed by an access violation" or "killed by SIGSEGV"
helpers.KILLED = is_windows and "killed, with exit status 137" or "SIGKILL.*out%-of%-memory killer"

ffi.cdef [[
  int pool_spec_getpid(void) __asm__("getpid");
  int pool_spec_getppid(void) __asm__("getppid");
  int pool_spec_process_id(void) __asm__("GetCurrentProcessId");
  int pool_spec_raise(int) __asm__("raise");
]]

function helpers.pid()
  return is_windows and ffi.C.pool_spec_process_id() or ffi.C.pool_spec_getpid()
end

function helpers.supervisor_pid()
  if is_windows then
    return select(2, require("spec.support.inspect").descendants())[helpers.pid()]
  end
  return ffi.C.pool_spec_getppid()
end

function helpers.crash()
  if is_windows then
    ffi.cast("volatile int *", 8)[0] = 1
  end
  ffi.C.pool_spec_raise(11)
end

--- A place where jobs wait until it is opened. It counts those that have arrived.
function helpers.gate()
  return shstore.new("int32", 2)
end

function helpers.pass(gate, ...)
  gate:atomic_add(1, 1)
  while gate:atomic_load(2) == 0 do
    gate:wait(2, 0)
  end
  return ...
end

function helpers.open(gate)
  gate:atomic_store(2, 1)
  gate:notify(2)
end

function helpers.await_arrivals(gate, count)
  require("spec.support").wait_until(function()
    return gate:atomic_load(1) >= count
  end, "jobs to start")
end

--- Gives a child that opens the gate when this process next blocks, as in a wait for its jobs.
function helpers.open_when_waiting(gate)
  local support, caller = require "spec.support", helpers.pid()
  local has_forked = shstore.new("int32", 1)
  local child = support.fork(function()
    has_forked:wait(1, 0)
    support.wait_state(caller, "S")
    helpers.open(gate)
  end)
  has_forked:atomic_store(1, 1)
  has_forked:notify(1)
  return child
end

--- Makes pools that are killed when the spec ends.
function helpers.maker(start)
  return function(options)
    options = options or {}
    options.start, options.workers = start, options.workers or 2
    local pool = shstore.pool(options)
    require("spec.support").defer(function()
      pool:kill()
    end)
    return pool
  end
end

local function describer(starts)
  local only = is_windows and "spawn" or os.getenv "SHSTORE_START"
  return function(describe, name, body)
    for _, start in ipairs(only and { only } or starts) do
      describe(("%s (%s)"):format(name, start), function()
        body(helpers.maker(start), start)
      end)
    end
  end
end

--- Both describe `body(new_pool, start)` for some start methods, or for just SHSTORE_START.
helpers.each_start = describer { "fork", "spawn" }
helpers.all_starts = describer { "fork", "fresh", "spawn" }

return helpers
