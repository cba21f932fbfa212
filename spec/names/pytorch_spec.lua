local posix = require "spec.support.posix"
local pytorch = require "shstore.pytorch"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, exists, assert_fails = rig.apart(it), rig.exists, support.assert_fails
local PYTHON = os.getenv "SHSTORE_PYTHON"

describe("export", function()
  it("moves a storage to a name, and gives the manager, the name and the size", function()
    local s = shstore.from("float32", { 1, 2, 3 })
    local manager, name, nbytes = pytorch.export(s)
    assert.same({ "name", 12 }, { s:sharing(), nbytes })
    assert.equal(s, shstore.open(name))
    assert.equal(s, pytorch.open("float32", manager, name, nbytes))
    if not support.is_windows then
      assert.equal("OK", rig.connect(manager):register(name:sub(2)))
    end
  end)

  it("refuses what PyTorch would get wrong", function()
    local s = shstore.new("uint8", 4, { shared = "name" })
    local long = shstore.new("uint8", 1, { name = support.unique_name() .. ("x"):rep(58) })
    local cases = { ["read%-only"] = s:readonly(), view = s:slice(2), ["limit is 58"] = long }
    for pattern, storage in pairs(cases) do
      assert.error_matches(function()
        pytorch.export(storage)
      end, pattern)
    end
  end)

  it_apart("raises when there is no manager, and moves nothing", function()
    support.require_linux "the manager"
    local s = shstore.new("uint8", 1)
    assert.error_matches(function()
      pytorch.export(s)
    end, "SHSTORE_MANAGER")
    assert.equal("heap", s:sharing())
  end)
end)

describe("open", function()
  support.require_linux "/dev/shm"
  local function segment(count)
    support.write_file("/dev/shm/torch_1", string.char(count) .. ("\0"):rep(63) .. "abcdefgh")
    return "/nonexistent/manager.sock", "/torch_1"
  end

  it_apart("refuses a wrong size, and leaves the segment as it was", function()
    local manager, name = segment(1)
    local before = support.read_file "/dev/shm/torch_1"
    assert_fails("EINVAL", "has 72 bytes", pytorch.open("uint8", manager, name, 9))
    assert_fails("EINVAL", "has 72 bytes", pytorch.open("uint8", manager, name, 7))
    assert_fails("ENOENT", "torch_2", pytorch.open("uint8", manager, "/torch_2", 8))
    assert_fails("ENAMETOOLONG", "socket", pytorch.open("uint8", ("/x"):rep(60), name, 8))
    assert.error_matches(function()
      pytorch.open("float64", manager, name, 4)
    end, "multiple of 8")
    assert.equal(before, support.read_file "/dev/shm/torch_1")
  end)

  it_apart("does not revive a segment that its last holder is removing", function()
    local manager, name = segment(0)
    assert_fails("ENOENT", "no holder", pytorch.open("uint8", manager, name, 8))
    assert.equal(0, rig.count "torch_1")
  end)

  it_apart("takes back from the count only what this library added", function()
    local manager, name = segment(1)
    local s = pytorch.open("uint8", manager, name, 8)
    assert.equal(s, pytorch.open("uint8", manager, name, 8))
    local bytes = shstore.encode(s:incref())
    assert.equal(4, rig.count "torch_1")
    shstore.decode(bytes):release()
    shstore.discard(bytes)
    s:decref()
    assert.has_error(function()
      s:decref()
    end)
    support
      .fork(function()
        s:release()
        collectgarbage()
      end)
      :get()
    assert.equal(2, rig.count "torch_1")
    s:release()
    collectgarbage()
    assert.equal(1, rig.count "torch_1")
  end)
end)

describe("with PyTorch", function()
  support.require_linux "PyTorch"
  local server, pid

  local function python(line, ...)
    local answer = server:write(line:format(...) .. "\n"):read_line()
    assert(not answer:find "^ERROR", answer)
    return answer
  end

  local function give(key, s)
    python("receive(%q, torch.%s, %q, %q, %d)", key, s:type(), pytorch.export(s))
  end

  local function take(type, tensor)
    local manager, name, nbytes = python("send('t', %s)", tensor):match "(%S+) (%S+) (%d+)"
    return assert(pytorch.open(type, manager, name, tonumber(nbytes))), name:sub(2)
  end

  local function end_python(signal)
    if signal then
      support.kill(pid, signal)
    end
    assert.equal("ended", (signal and server or server:write "\n"):read_line())
    -- OpenMP's runtime leaves this behind in a process that does not exit in the usual way.
    os.remove(("/dev/shm/__KMP_REGISTERED_LIB_%d_%d"):format(pid, posix.C.getuid()))
    pid = nil
  end

  local function it_with_python(description, body)
    it(description, function()
      if not PYTHON then
        pending "SHSTORE_PYTHON does not name a Python with PyTorch"
      end
      pid = tonumber(server:write("\n"):read_line())
      support.defer(function()
        return pid and end_python()
      end)
      body()
    end)
  end

  setup(function()
    if PYTHON then
      support.allow_seconds(300)
      server = support.start { PYTHON, support.root .. "/spec/names/pytorch_peer.py" }
      server:read_line(280)
    end
  end)

  teardown(function()
    return server and server:wait()
  end)

  it_with_python("every type goes to Python and comes from it, without a copy", function()
    for _, type in ipairs(require("spec.storage.helpers").TYPES) do
      local s = shstore.from(type, { 1, 2, 3 })
      give("s", s)
      s[1] = 100
      assert.equal("[100, 2, 3]", python "[int(x) for x in storages['s'].tolist()]")
      python "storages['s'].fill_(9).shape"
      assert.same({ 9, 9, 9 }, s:totable())

      local t = take(type, ("torch.tensor([4, 5], dtype=torch.%s)"):format(type))
      assert.same({ 4, 5 }, t:totable())
      t[2] = 6
      assert.equal("[4, 6]", python "[int(x) for x in storages['t'].tolist()]")
    end
  end)

  it_with_python("an empty storage goes both ways", function()
    local s = shstore.new("float32", 0)
    give("s", s)
    assert.same({ "0", 0 }, { python "storages['s'].numel()", #s })
    assert.equal(0, #take("float32", "torch.empty(0)"))
  end)

  it_with_python("our name stays after Python lets go, and comes back as itself", function()
    local name = support.unique_name()
    local s = shstore.from("int32", { { 1 }, { 2 } }, { name = name })
    give("s", s)
    assert.equal(s, (take("int32", "storages['s']")))
    python "storages.clear()"
    end_python()
    assert.same({ 2, 1 }, shstore.open(name):shape())
  end)

  for how, let_go in pairs { ["lets go"] = false, ["is killed"] = "KILL" } do
    it_with_python("our name stays for Python alone, until it " .. how, function()
      local name = support.unique_name()
      local s = shstore.from("int32", { 7 }, { name = name })
      give("s", s)
      s:release()
      rig.await_sweep()
      assert.is_true(exists(name))
      end_python(let_go)
      rig.await_removal(name)
    end)
  end

  it_with_python("our name stays for a Python that never registered it with us", function()
    local name = support.unique_name()
    local s = shstore.from("int32", { 7 }, { name = name })
    python "send('t', torch.ones(1))"
    python("receive('s', torch.int32, '', '/%s', 4)", name)
    rig.patch(name, 40, ("\0"):rep(8)) -- no grace period
    s:release()
    rig.await_sweep()
    assert.is_true(exists(name))
    python "storages.clear()"
    rig.await_removal(name)
  end)

  it_with_python("Python's name stays for us alone, and can be sent on", function()
    local t, name = take("int64", "torch.arange(3)")
    end_python()
    local script = 'print(assert(require("shstore").open(...))[3])'
    assert.equal("2\n", support.start(script, { args = { t:share() } }):get())
    assert.equal(1, rig.count(name))
    t:release()
    assert.is_false(exists(name))
  end)

  it_with_python("Python's name stays for Python after we let go", function()
    local t, name = take("int64", "torch.arange(3)")
    t:release()
    assert.equal(1, rig.count(name))
    python "storages.clear()"
    assert.is_false(exists(name))
  end)

  it_with_python("what Python registers with our manager goes when it is killed", function()
    local s = shstore.new("uint8", 1)
    give("s", s)
    local manager, name = python("send('t', torch.ones(4))"):match "(%S+) /(%S+)"
    assert.equal(pytorch.export(s), manager)
    rig.await_sweep()
    assert.is_true(exists(name))
    end_python "KILL"
    rig.await_removal(name)
  end)
end)
