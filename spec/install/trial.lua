--- What the specs of each way to install have in common.
local support = require "spec.support"

local trial = {}

-- Nothing may lead back to this checkout, or to the make that started the specs.
local ISOLATED = {
  LUA_CPATH = false,
  LUA_PATH = false,
  MAKEFLAGS = "-j2",
  MAKELEVEL = false,
  SHSTORE_BUILD = false,
}

local USE = [[
  local shstore = require "shstore"
  for _, start in ipairs { "fork", "spawn" } do
    local squares = shstore.new("int32", 4)
    local pool = shstore.pool { workers = 2, start = start }
    pool:parallel_for(#squares, function(first, last)
      for i = first, last do
        squares[i] = i * i
      end
    end)
    pool:close()
    print(start, table.concat(squares:totable(), " "))
  end
  local named = assert(shstore.from("int32", { 42 }, { name = ... }))
  print "named"
  io.read()
  named:release()
]]

local function isolated(env)
  local all = {}
  for _, source in ipairs { ISOLATED, env or {} } do
    for name, value in pairs(source) do
      all[name] = value
    end
  end
  return all
end

--- Runs a shell command in a directory, and gives its output. Raises if it fails.
function trial.shell(directory, command, env)
  local seconds = 600
  support.allow_seconds(seconds)
  return support
    .start({ "sh", "-ec", command }, { cwd = directory, env = isolated(env) })
    :get(seconds)
end

--- A new git repository with the sources as they are now, committed or not.
function trial.checkout()
  local directory = support.tmpdir() .. "/shstore"
  local sources = "LICENSE Makefile README.md addons csrc docs lua mk rockspec scripts spec"
  trial.shell(support.root, ('mkdir "$TO"; cp -R %s "$TO"'):format(sources), { TO = directory })
  trial.shell(
    directory,
    "git init -q; git add .; git -c user.name=spec -c user.email= commit -qm all"
  )
  return directory
end

--- The environment of a user who has installed into `prefix`.
function trial.environment(prefix)
  return {
    LUA_PATH = ("%s/share/lua/5.1/?.lua;%s/share/lua/5.1/?/init.lua"):format(prefix, prefix),
    LUA_CPATH = prefix .. "/lib/lua/5.1/?.so",
    PATH = prefix .. "/bin:" .. os.getenv "PATH",
    PKG_CONFIG_PATH = prefix .. "/lib/pkgconfig",
  }
end

--- The files and links under a directory, one a line.
function trial.files_in(directory)
  return trial.shell(directory, "find . ! -type d | LC_ALL=C sort")
end

local function managers_in(prefix)
  local pids = {}
  for _, pid in ipairs(support.descendants(tonumber(os.getenv "SPEC_ROOT_PID"))) do
    if support.command_line(pid):find(prefix, 1, true) == 1 and support.is_alive(pid) then
      pids[#pids + 1] = pid
    end
  end
  return pids
end

--- From an empty directory, uses a pool under both start methods, a name, the manager and the
--- program that are installed in `prefix`.
function trial.assert_works(prefix)
  local assert = require "luassert"
  local elsewhere, env, name = support.tmpdir(), trial.environment(prefix), support.unique_name()
  local user = support.start(USE, { cwd = elsewhere, env = isolated(env), args = { name } })
  assert.equal("fork\t1 4 9 16", user:read_line())
  assert.equal("spawn\t1 4 9 16", user:read_line())
  assert.equal("named", user:read_line())
  assert.matches(name, trial.shell(elsewhere, "shstore ls", env), 1, true)

  local managers = managers_in(prefix)
  assert.equal(1, #managers)
  user:kill():wait()
  support.wait_until(function()
    return #support.shm_names() == 0
  end, "the manager to remove the name")
  support.wait_gone(managers[1])
end

return trial
