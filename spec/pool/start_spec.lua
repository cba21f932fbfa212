local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

for _, start in ipairs { "fresh", "spawn" } do
  describe(("a pool with start = %q"):format(start), function()
    if start == "fresh" then
      support.require_linux 'start = "fresh"'
    end
    local new_pool = helpers.maker(start)

    it("has none of the caller's globals and modules", function()
      rawset(_G, "only_in_the_caller", true)
      local pool = new_pool()
      rawset(_G, "only_in_the_caller", nil)
      local found = pool:call(function()
        return { rawget(_G, "only_in_the_caller"), package.loaded.busted }
      end)
      assert.same({}, found)
    end)

    it("holds none of the caller's storages", function()
      local name, path = support.unique_name(), support.tmpdir() .. "/mapped.npy"
      assert(shstore.new("int8", 10):save(path))
      local queued = shstore.new("int8", 1, { shared = support.FD_OR_NAME })
      local bytes = shstore.encode(queued)
      queued:release()
      local held = {
        shstore.new("uint8", 1e6),
        shstore.new("uint8", 10, { shared = support.FD_OR_NAME }),
        shstore.new("uint8", 10, { name = name }),
        shstore.channel(),
        assert(shstore.load(path, { mode = "read" })),
      }
      local pool = new_pool { workers = 1 }
      local pids = { pool:pids()[1], pool:call(helpers.supervisor_pid) }
      for _, pid in ipairs(support.is_windows and {} or pids) do
        assert.equal(0, support.count_mappings("mapped.npy", pid))
        for _, target in pairs(support.descriptors(pid)) do
          assert.not_matches("memfd:shstore ", target)
        end
      end
      shstore.discard(bytes)
      for _, object in ipairs(held) do
        object:release()
      end
      assert.equal(0, support.live_bytes())
      assert.equal("ENOENT", select(3, shstore.open(name)))
    end)

    it("can be sent a storage that was made before it", function()
      for _, method in ipairs { "heap", support.FD_OR_NAME, "name" } do
        local storage = shstore.new("int8", 3, { shared = method })
        new_pool({ workers = 1 }):call(function()
          storage:fill(5)
        end)
        assert.equal(5, storage[3])
      end
    end)

    it("ends the pools and loaders that were dropped before it", function()
      for _ = 1, 3 do
        shstore.pool { workers = 1, start = start }
        local loader = shstore.loader { workers = 1, start = start, size = 9, batch = os.clock }
        loader:epoch()()
      end
      new_pool { workers = 1 }
      assert.equal(2, #support.descendants())
    end)
  end)
end

describe("a fresh worker", function()
  it("copies nothing of a large Lua heap when it collects", function()
    if support.sanitized then
      pending "a sanitizer takes memory of its own"
    end
    local ballast = {}
    for i = 1, 400000 do
      ballast[i] = { i }
    end
    local pool = helpers.maker "fresh" { workers = 1 }
    pool:call(collectgarbage)
    local summary = support.read_file("/proc/" .. pool:pids()[1] .. "/smaps_rollup")
    assert.is_true(tonumber(summary:match "Private_Dirty:%s*(%d+)") < 10000, #ballast)
  end)

  it("has the C functions of package.preload, and no Lua ones", function()
    local opener = package.loadlib(support.build .. "/shstore.so", "luaopen_shstore_native_threads")
    package.preload.from_c, package.preload.from_lua = opener, function() end
    local pool = helpers.maker "fresh" { workers = 1 }
    package.preload.from_c, package.preload.from_lua = nil, nil
    local pid, from_lua = pool:call(function()
      return require("from_c").pid(), package.preload.from_lua
    end)
    assert.same({ pool:pids()[1] }, { pid, from_lua })
  end)
end)

describe("a spawned supervisor", function()
  it("that cannot load shstore says why to the caller alone", function()
    local outcome = support.run [[
      local shstore = require "shstore"
      package.path, package.cpath = "/nowhere/?.lua", ""
      print(select(2, pcall(shstore.pool, { workers = 1, start = "spawn" })))]]
    assert.matches("supervisor could not start: .*module 'shstore.* not found", outcome.stdout)
    assert.matches("/nowhere/", outcome.stdout)
    assert.equal("", outcome.stderr)
  end)

  it("that is not LuaJIT raises", function()
    support.require_linux "true"
    local problem = error_of(shstore.pool, { workers = 1, start = "spawn", luajit = "true" })
    assert.matches("supervisor could not start: its program ended in silence", problem)
  end)

  local function start_through(lines, source)
    local wrapper = support.write_file(support.tmpdir() .. "/wrapper", "#!/bin/sh\n" .. lines)
    support.start({ "chmod", "+x", wrapper }):get()
    local options = ("{ workers = 1, start = 'spawn', luajit = %q }"):format(wrapper)
    return support.start(source:format(options))
  end

  it("passes on what it wrote before it started, and has the caller's standard error", function()
    local caller = start_through(
      ('echo before >&2; exec %s "$@"'):format(support.luajit),
      [[require("shstore").pool(%s):call(function() io.stderr:write "after" end)]]
    )
    assert.equal("before\nafter", caller:wait().stderr)
  end)

  it("that is killed as it starts is said to have died", function()
    local caller = start_through("kill -KILL $$", [[require("shstore").pool(%s)]])
    assert.matches("supervisor died as it started", caller:wait().stderr)
  end)

  it("that never starts gives way to Ctrl-C", function()
    local caller = start_through("echo; exec sleep 100", [[require("shstore").pool(%s)]])
    caller:read_line()
    assert.matches("interrupted", caller:kill("INT"):wait().stderr)
  end)
end)

describe("SHSTORE_START", function()
  local function run(value, options)
    local source = [[
      inherited = true
      local function look() return inherited end
      local shstore = require "shstore"
      local options = { workers = 1, %s }
      print(shstore.pool(options):call(look))
      options.size, options.batch = 1, look
      print(shstore.loader(options):broadcast(look)[1])]]
    return support.run(source:format(options or ""), { env = { SHSTORE_START = value } })
  end

  it("is the method of pools and loaders that choose none", function()
    support.require_linux "fork"
    assert.equal("nil\nnil\n", run("fresh").stdout)
    assert.equal("true\ntrue\n", run("").stdout)
    assert.equal("true\ntrue\n", run("fresh", "start = 'fork'").stdout)
  end)

  it("must be a method", function()
    assert.matches('SHSTORE_START must be "fork" or "fresh" or "spawn"', run("thread").stderr)
  end)
end)
