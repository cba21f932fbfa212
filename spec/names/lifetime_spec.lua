local posix = require "spec.support.posix"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, exists, assert_fails = rig.apart(it), rig.exists, support.assert_fails

-- Starting a process takes a hundred times longer under wine.
local function rounds(count)
  return support.is_windows and count / 10 or count
end

describe("a name", function()
  it("carries type, shape and data to an unrelated process, and writes back", function()
    local name = support.unique_name()
    local s = shstore.from("int16", { { 1, 2, 3 }, { 4, 5, 6 } }, { name = name })
    local script = [[
      local s = assert(require("shstore").open(...))
      print(s:type(), table.concat(s:shape(), "x"), s[6], s:sharing())
      s[1] = -7
    ]]
    assert.equal("int16\t2x3\t6\tname\n", support.start(script, { args = { name } }):get())
    assert.equal(-7, s[1])
  end)

  it("keeps an empty shape", function()
    local name = support.unique_name()
    rig.holder(function()
      return shstore.new("float64", { 0, 4 }, { name = name })
    end)
    assert.same({ 0, 4 }, shstore.open(name):shape())
  end)

  it("is the same with a leading slash, or pasted with white space", function()
    local name = support.unique_name()
    local s = shstore.new("uint8", 1, { name = "/" .. name })
    assert.equal(s, shstore.open(name))
    assert.equal(s, shstore.open("/" .. name))
    assert.equal(s, shstore.open(" " .. name .. "\n"))
    assert.is_true(shstore.unlink("/" .. name))
  end)

  it("takes one mapping and no descriptor, however it is reached", function()
    local name, before = support.unique_name(), support.count_descriptors()
    local s = shstore.new("uint8", 100, { name = name })
    local all = {
      s,
      assert(shstore.open(name)),
      assert(shstore.open(s:share())),
      (assert(shstore.decode(shstore.encode(s)))),
    }
    assert.equal(1, rig.count_mapped())
    -- On Windows it takes a handle for the section, and one for its event.
    assert.equal(before + (support.is_windows and 2 or 0), support.count_descriptors())
    assert.equal(4, #all)
  end)

  it("stays when another process opens it and exits", function()
    local name = support.unique_name()
    local s = shstore.from("int32", { 42 }, { name = name })
    for _ = 1, 2 do
      local script = 'print(assert(require("shstore").open(...))[1])'
      assert.equal("42\n", support.start(script, { args = { name } }):get())
    end
    assert.equal(s, shstore.open(name))
  end)

  it_apart("goes at once with its last holder, with no help", function()
    local s = shstore.new("uint8", 10, { name = "n" })
    local view = s:slice(2, 2)
    s:release()
    assert.is_true(exists "n")
    view:release()
    assert.is_false(exists "n")
  end)

  it_apart("goes when many holders let go at the same moment", function()
    for _ = 1, rounds(30) do
      local s, go, children = shstore.new("uint8", 1, { name = "n" }), support.event(), {}
      for i = 1, 3 do
        children[i] = support.fork(function()
          go:wait()
          s:release()
        end)
      end
      go:set()
      s:release()
      for _, child in ipairs(children) do
        child:get()
      end
      assert.is_false(exists "n")
    end
  end)

  it_apart("is held by the child of a plain fork, and not dropped by one", function()
    support.require_linux "fork"
    local s = shstore.from("uint8", { 9 }, { name = "n" })
    support
      .fork(function()
        s:release()
      end)
      :get()
    assert.is_true(exists "n")
    local child = rig.holder(function() end)
    s:release()
    rig.gc()
    assert.is_true(exists "n")
    child:kill():wait()
    rig.gc()
    assert.is_false(exists "n")
  end)

  it_apart("is held by a process that has closed every descriptor", function()
    support.require_linux "closing every descriptor"
    rig.holder(function()
      local s = shstore.new("uint8", 1, { name = "n" })
      for fd = 3, 255 do
        posix.C.close(fd)
      end
      return s
    end)
    rig.gc()
    assert.is_true(exists "n")
  end)

  it_apart("is refused to a second maker while it is held or persists", function()
    local s = shstore.from("uint8", { 1 }, { name = "n", persist = true })
    assert_fails("EEXIST", "live process", shstore.new("uint8", 1, { name = "n" }))
    s:release()
    assert_fails("EEXIST", "persists", shstore.new("uint8", 1, { name = "n" }))
    assert.equal(1, shstore.open("n")[1])
  end)

  it_apart("goes to exactly one of several makers, dead before or not", function()
    for _ = 1, rounds(10) do
      local go, done, results, children = support.event(), support.event(), support.pipe(), {}
      for i = 1, 4 do
        children[i] = support.fork(function()
          go:wait()
          local s, _, code = shstore.new("uint8", 1, { name = "n" })
          results:send(code or "made")
          done:wait()
          return s ~= nil
        end)
      end
      go:set()
      local seen = { results:receive(), results:receive(), results:receive(), results:receive() }
      done:set()
      for _, child in ipairs(children) do
        child:get()
      end
      table.sort(seen)
      assert.same({ "EEXIST", "EEXIST", "EEXIST", "made" }, seen)
    end
  end)

  it("is awaited with a timeout", function()
    local name = support.unique_name()
    assert_fails("ENOENT", "nothing is shared", shstore.open(name))
    assert_fails("ETIMEDOUT", "timed out", shstore.open(name, { timeout = 0.01 }))
    local waiter = support.fork(function()
      return assert(shstore.open(name, { timeout = 40 }))[1]
    end)
    support.wait_state(waiter.pid, "S")
    local s = shstore.from("uint8", { 5 }, { name = name })
    assert.equal(s[1], waiter:get())
  end)

  it("is awaited only until Ctrl-C", function()
    local script = 'local open = require("shstore").open print "in" open(..., { timeout = 1000 })'
    local child = support.start(script, { args = { support.unique_name() } })
    child:read_line()
    support.wait_state(child.pid, "S")
    assert.matches("interrupted", child:kill("INT"):wait().stderr)
  end)
end)

describe("after its holders and the manager are killed", function()
  local function kill_everyone()
    local victims = { (rig.manager()) }
    victims[2] = rig.holder(function()
      return shstore.from("uint8", { 1 }, { name = "n" }),
        shstore.from("uint8", { 2 }, { name = "kept", persist = true })
    end)
    for i = 3, 4 do
      victims[i] = rig.holder(function()
        return assert(shstore.open "n"), assert(shstore.open "kept")
      end)
    end
    for _, victim in ipairs(victims) do
      victim:kill():wait()
    end
    assert.is_true(exists "n")
  end

  it_apart("gc removes a name, and leaves a persistent one", function()
    kill_everyone()
    rig.gc()
    assert.same({ "kept" }, support.shm_names())
    assert.equal(2, shstore.open("kept")[1])
  end)

  it_apart("a new maker takes the name over", function()
    kill_everyone()
    assert.equal(0, shstore.new("float32", 3, { name = "n" })[1])
    assert_fails("EEXIST", "persists", shstore.new("uint8", 1, { name = "kept" }))
  end)

  it_apart("the next manager removes it", function()
    kill_everyone()
    rig.manager()
    rig.await_sweep()
    assert.same({ "kept" }, support.shm_names())
  end)

  it_apart("open does not bring its old data back", function()
    kill_everyone()
    assert_fails("ENOENT", "nothing is shared", shstore.open "n")
  end)
end)

describe("a name that is removed while in use", function()
  local removers = {
    ["by another program"] = function(name)
      support.require_linux "/dev/shm"
      return os.remove("/dev/shm/" .. name)
    end,
    ["by unlink"] = shstore.unlink,
  }
  for how, remove in pairs(removers) do
    it(how .. " leaves its holders their data", function()
      local name = support.unique_name()
      local s = shstore.from("int32", { 1, 2 }, { name = name })
      assert.is_true(remove(name))
      assert_fails("ENOENT", "nothing is shared", shstore.open(name))
      assert_fails("ENOENT", "nothing is shared", shstore.unlink(name))
      assert.same({ 1, 2 }, s:totable())
      s:release()
    end)
  end

  it("is not confused with its successor", function()
    support.require_linux "making a name that is still held"
    local name = support.unique_name()
    local old = shstore.from("int32", { 1 }, { name = name })
    local handle = old:share()
    shstore.unlink(name)
    local new = shstore.from("int32", { 2 }, { name = name })
    old:release()
    assert.equal(new, shstore.open(name))
    assert_fails("ESTALE", "is gone", shstore.open(handle))
  end)
end)

describe("a maker that is killed at a random moment", function()
  it_apart("leaves the whole storage or nothing", function()
    local source, seen = shstore.new("int32", { 64, 512 }, { shared = false }):fill(7), 0
    local expected = source:bytes()
    local function look()
      local s, _, code = shstore.open "n"
      if not s then
        return assert.equal("ENOENT", code)
      end
      seen = seen + 1
      assert.same({ 64, 512 }, s:shape())
      assert.is_true(s:bytes() == expected)
      s:release()
    end
    math.randomseed(1)
    for _ = 1, rounds(200) do
      local started = support.event()
      local maker = support.fork(function()
        started:set()
        while true do
          local s = source:clone { name = "n" }
          posix.C.usleep(s and 100 or 0)
          local _ = s and s:release()
        end
      end)
      started:wait()
      posix.C.usleep(math.random(500))
      look()
      maker:kill()
      look()
      assert.equal("KILL", maker:wait().signal)
      look()
    end
    assert.same({}, support.shm_names())
    assert.is_true(seen > 0)
  end)
end)
