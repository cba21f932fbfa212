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

local USE_ADDONS = [[
  local data, image = require "shstore.data", require "shstore.image"
  local shstore = require "shstore"
  os.execute "mkdir -p train/cat"
  assert(image.save("train/cat/1.png", shstore.new("uint8", { 5, 7, 3 }):fill(42)))
  local set, t = assert(data.folder "train"), image.transform { size = 1 }
  local loader = shstore.loader {
    size = #set.paths,
    workers = 1,
    start = "spawn",
    fields = { image = { "uint8", 3, 1, 1 } },
    sample = function(index, out)
      t:load(set.paths[index], out.image)
    end,
  }
  for batch in loader:epoch() do
    assert(data.save("batch.safetensors", batch))
  end
  loader:close()
  print(table.concat(assert(data.load "batch.safetensors").image:totable(), " "))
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

--- Builds the project of this directory with CMake, and gives what its two programs print. Only the
--- package tells it where the library is, at run time too.
---@param prefix string the tree, for the host's script
---@param options string for cmake
function trial.use_cmake(prefix, options)
  support.require_program "cmake"
  local env = trial.environment(prefix)
  env.SOURCES, env.PKG_CONFIG_PATH, env.PATH = support.root .. "/spec/install", nil, nil
  local build = 'cmake "$SOURCES" %s >log; cmake --build . >log; ./tool; ./host preload'
  local output = trial.shell(support.tmpdir(), build:format(options), env)
  for _, manager in ipairs(managers_in(prefix)) do
    support.wait_gone(manager) -- or it would serve the next spec too
  end
  return output
end

--- From a directory that has only the JSON rock, uses the add-ons that are installed in `prefix`.
---@return table outcome
function trial.use_addons(prefix)
  local elsewhere, env = support.tmpdir(), trial.environment(prefix)
  local json = assert(package.searchpath("dkjson", package.path))
  support.write_file(elsewhere .. "/dkjson.lua", support.read_file(json))
  env.LUA_PATH = env.LUA_PATH .. ";./?.lua"
  return support.run(USE_ADDONS, { cwd = elsewhere, env = isolated(env) })
end

function trial.assert_addons_work(prefix)
  local outcome = trial.use_addons(prefix)
  require("luassert").equal("42 42 42\n", outcome.stdout, outcome.stderr)
end

return trial
