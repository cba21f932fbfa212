--- Loaded by busted before any spec. It isolates the run, and fails each spec that leaks or hangs.
local busted = require "busted"
local ffi = require "ffi"

-- busted caches these by their first argument, which breaks parameterised types and stops traces.
for _, name in ipairs { "cdef", "metatype", "typeof" } do
  for index = 1, debug.getinfo(ffi[name], "u").nups do
    local upvalue, value = debug.getupvalue(ffi[name], index)
    if upvalue == "original" then
      ffi[name] = value
    end
  end
end

local leaks = require "spec.support.leaks"
local paths = require "spec.support.paths"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local system = require "spec.support.system"
local watchdog = require "spec.support.watchdog"

local function export(name, value)
  posix.C.setenv(name, tostring(value), 1)
end

local function use_this_checkout()
  local modules = os.getenv "SPEC_MODULES" or paths.root .. "/lua"
  local lua_path = ""
  for _, directory in ipairs { modules, paths.root } do
    lua_path = lua_path .. ("%s/?.lua;%s/?/init.lua;"):format(directory, directory)
  end
  if system.is_windows then
    -- Wine opens files slowly. Without its init.lua, shstore uses the library's copy of its Lua.
    lua_path = lua_path:gsub(";[^;]*", "", 1)
  end
  package.path = lua_path .. package.path
  package.cpath = paths.build .. (system.is_windows and "/bin/?.dll;" or "/?.so;") .. package.cpath
  export("LUA_PATH", package.path)
  export("LUA_CPATH", package.cpath)
  export("SHSTORE_BUILD", paths.build)
end

-- A process keeps its own heap from first use on, which is no spec's leak.
local function create_heap()
  require("shstore").new("uint8", 1):release()
end

local function full_name(element)
  local parent = busted.parent(element)
  local is_outermost = not parent or parent.descriptor == "file"
  return is_outermost and element.name or full_name(parent) .. " " .. element.name
end

local function check_every_spec()
  local before, name, passed
  busted.before_each(function()
    name, passed = "before_each", false
    watchdog.begin(name)
    before = leaks.snapshot()
    scope.enter()
  end)
  busted.subscribe({ "test", "start" }, function(element)
    name, scope.skip = full_name(element), element.env and element.env.pending or scope.skip
    watchdog.begin(name)
    return nil, true
  end)
  busted.subscribe({ "test", "end" }, function(_, _, status)
    passed = status == "success"
    return nil, true
  end)
  busted.after_each(function()
    local hung = watchdog.has_fired()
    watchdog.begin("tidying up after " .. name)
    local problems = table.concat(scope.leave(), "\n")
    -- A spec that stopped early had no chance to tidy up, and is reported already.
    local leaked = table.concat(leaks.since(before, not passed), "\n")
    problems = problems .. (passed and leaked or "") .. (passed and hung and "\nhung" or "")
    if problems ~= "" then
      error(("%s\n%s"):format(name, problems), 0)
    end
  end)
end

use_this_checkout()
system.load("run").isolate()
create_heap()
check_every_spec()
if system.is_windows then
  require "spec.support.windows.pending"
end
