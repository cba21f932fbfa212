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

local files = require "spec.support.files"
local leaks = require "spec.support.leaks"
local namespace = require "spec.support.namespace"
local paths = require "spec.support.paths"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local watchdog = require "spec.support.watchdog"

local TIMEOUT = tonumber(os.getenv "SPEC_TIMEOUT") or 60

local function export(name, value)
  posix.C.setenv(name, tostring(value), 1)
end

local function use_this_checkout()
  local modules = os.getenv "SPEC_MODULES" or paths.root .. "/lua"
  local lua_path = ""
  for _, directory in ipairs { modules, paths.root } do
    lua_path = lua_path .. ("%s/?.lua;%s/?/init.lua;"):format(directory, directory)
  end
  package.path = lua_path .. package.path
  package.cpath = paths.build .. "/?.so;" .. package.cpath
  export("LUA_PATH", package.path)
  export("LUA_CPATH", package.cpath)
  export("SHSTORE_BUILD", paths.build)
end

local function isolate()
  local directory = files.make_directory "spec"
  export("TMPDIR", directory)
  export("XDG_RUNTIME_DIR", directory)
  export("SPEC_NAME_PREFIX", directory:match "[^/]*$" .. "-")
  export("SPEC_ROOT_PID", posix.C.getpid())
  posix.C.unsetenv "SPEC_PRIVATE_SHM"
  if namespace.is_permitted() then
    namespace.mount_tmpfs { ["/dev/shm"] = 0 }
    export("SPEC_PRIVATE_SHM", 1)
  end
  watchdog.begin("loading the specs", TIMEOUT)
  watchdog.start(function()
    for _, name in ipairs(leaks.shm_names()) do
      files.remove_tree("/dev/shm/" .. name)
    end
    files.remove_tree(directory)
  end)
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
    watchdog.begin(name, TIMEOUT)
    before = leaks.snapshot()
    scope.enter()
  end)
  busted.subscribe({ "test", "start" }, function(element)
    name, scope.skip = full_name(element), element.env and element.env.pending or scope.skip
    watchdog.begin(name, TIMEOUT)
    return nil, true
  end)
  busted.subscribe({ "test", "end" }, function(_, _, status)
    passed = status == "success"
    return nil, true
  end)
  busted.after_each(function()
    local hung = watchdog.has_fired()
    watchdog.begin("tidying up after " .. name, TIMEOUT)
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
isolate()
create_heap()
check_every_spec()
