local pytorch = require "shstore.pytorch"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, exists = support.assert_fails, rig.exists

describe("a name on Windows", function()
  it("is UTF-8, with no backslash", function()
    local name = "données-日本-" .. support.unique_name()
    local s = shstore.from("int8", { 4 }, { name = name })
    assert.is_true(exists(name))
    local script = 'print(assert(require("shstore").open(...))[1])'
    assert.equal("4\n", support.start(script, { args = { name } }):get())
    assert_fails("EINVAL", "UTF%-8", shstore.open "\255")
    assert_fails("EINVAL", "backslash", shstore.open "Global\\n")
    s:release()
  end)

  it("goes with its killed holders, with no manager", function()
    local holder = rig.holder(function()
      return shstore.from("int8", { 4 }, { name = "n" })
    end)
    shstore.open("n"):release()
    holder:kill():wait()
    assert.is_false(exists "n")
    assert.equal(0, shstore.new("float32", 3, { name = "n" })[1])
  end)

  it("that was unlinked is free only once its holders have let go", function()
    local s = shstore.new("int8", 1, { name = "n" })
    local handle = s:share()
    assert.is_true(shstore.unlink "n")
    assert_fails("EEXIST", "unlinked", shstore.new("int8", 1, { name = "n" }))
    s:release()
    assert(shstore.new("int8", 1, { name = "n" }))
    assert_fails("ESTALE", "is gone", shstore.open(handle))
  end)

  it("cannot persist", function()
    local problem = support.error_of(shstore.new, "int8", 1, { name = "n", persist = true })
    assert.matches("'persist' is not available on Windows; use shstore.map", problem)
  end)

  it("is kept for an incref by the process that left it, and is free at once after", function()
    local keeper = rig.holder(function()
      shstore.from("int8", { 4 }, { name = "n" }):incref():release()
    end)
    assert_fails("EEXIST", "taken", shstore.new("int8", 1, { name = "n" }))
    local s = assert(shstore.open "n")
    assert.equal(4, s[1])
    s:decref():release()
    assert_fails("ENOENT", "nothing is shared", shstore.open "n")
    assert.equal(0, shstore.new("int8", 1, { name = "n" })[1])
    keeper:kill()
  end)

  it("is kept for an incref only for the grace period", function()
    rig.holder(function()
      rig.set_grace(0.05)
      shstore.new("int8", 1, { name = "n" }):incref():release()
    end)
    rig.await_removal "n"
  end)

  it(
    "of a channel keeps a killed sender's large messages, even after its maker has gone",
    function()
      local maker = support.start [[
      local channel = assert(require("shstore").channel(4, { name = "n" }))
      print "made" io.flush() io.read()
    ]]
      maker:read_line()
      local channel = assert(shstore.open "n")
      maker:kill():wait()
      local source = [[
      local channel = assert(require("shstore").open "n")
      for digit in ("12"):gmatch "." do channel:send(digit:rep(1e6)) end
      print "sent" io.flush() io.read()
    ]]
      local sender = support.start(source, { env = { SHSTORE_GRACE = 0 } })
      sender:read_line()
      sender:kill():wait()
      shstore.trim()
      assert.is_true(channel:receive(0) == ("1"):rep(1e6))
      channel:release()
      assert.same({}, support.shm_names())
    end
  )

  it("is kept for a message only while its sender lives", function()
    local messages = support.pipe()
    local sender = rig.holder(function()
      local s = shstore.from("int8", { 4 }, { name = "n" })
      messages:send(shstore.encode(s))
      s:release()
    end)
    local message = messages:receive()
    assert.is_true(exists "n")
    sender:kill():wait()
    assert_fails("ESTALE", "is gone", shstore.decode(message))
    shstore.discard(message)
  end)
end)

describe("with a stand-in for PyTorch,", function()
  local peer

  local function ask(...)
    local answer = peer:write(table.concat({ ... }, " ") .. "\n"):read_line():gsub("\r$", "")
    return tonumber(answer) or answer
  end

  before_each(function()
    peer = support.start { support.build .. "/spec/windows/pytorch_stand_in.exe" }
    support.defer(function()
      peer:kill():wait()
    end)
  end)

  it("an exported storage is shared, and goes when we are the last to let go", function()
    local s = shstore.from("uint8", { 65, 66, 67 })
    local manager, name, bytes = pytorch.export(s)
    assert.same({ "no_manager", 2, "ABC" }, { manager, ask("open", name, bytes), ask("read", 3) })
    ask("write", "x")
    assert.equal("x\0C", s:bytes())
    assert.equal(1, ask "close")
    s:release()
    rig.await_removal(name:sub(2))
  end)

  it("an exported storage outlives us, and goes when PyTorch lets go", function()
    local s = shstore.from("uint8", { 65 })
    local _, name, bytes = pytorch.export(s)
    ask("open", name, bytes)
    s:release()
    assert.same({ 1, "A" }, { ask "count", ask("read", 1) })
    assert.equal(65, pytorch.open("uint8", "no_manager", name, 1)[1])
    support.collect()
    assert.equal(0, ask "close")
    rig.await_removal(name:sub(2))
  end)

  it("its segment is opened from a message in flight, and goes with our last release", function()
    ask("make", "/torch_1", 4)
    ask("write", "abc")
    ask "incref"
    assert.equal(1, ask "close")
    local s = assert(pytorch.open("uint8", "no_manager", "/torch_1", 3))
    assert.same({ "abc", "name", 2 }, { s:bytes(), s:sharing(), rig.count "torch_1" })
    -- What the receiver of PyTorch's message does for it.
    rig.patch("torch_1", 0, "\1")
    s:release()
    rig.await_removal "torch_1"
  end)

  it("its segment travels on in our handles and messages", function()
    ask("make", "/torch_1", 4)
    ask("write", "abc")
    local s = assert(pytorch.open("uint8", "no_manager", "/torch_1", 3))
    local script = 'io.write(assert(require("shstore").open(...)):bytes())'
    assert.equal("abc", support.start(script, { args = { s:share() } }):get())
    local message = shstore.encode(s)
    s:release()
    ask "close"
    assert.equal("abc", shstore.decode(message):bytes())
    support.collect()
    rig.await_removal "torch_1"
  end)

  it("we take back from its count only what we added", function()
    ask("make", "/torch_1", 3)
    local s = assert(pytorch.open("uint8", "no_manager", "/torch_1", 3))
    assert.equal(3, s:incref() and ask "count")
    s:decref()
    assert.matches("outstanding", support.error_of(s.decref, s))
    s:release()
    assert.equal(1, ask "count")
  end)

  it("its segment is refused as a name of ours, and for a size of other pages", function()
    ask("make", "/torch_1", 5000)
    assert_fails("EINVAL", "not made by shstore", shstore.open "torch_1")
    assert_fails("EINVAL", "not made by shstore", shstore.unlink "torch_1")
    assert_fails("EEXIST", "not made by shstore", shstore.new("int8", 1, { name = "torch_1" }))
    assert_fails("EINVAL", "not made by shstore", shstore.open "torch_1_event")
    for _, bytes in ipairs { 100, 9000 } do
      assert_fails("EINVAL", "8192 bytes", pytorch.open("uint8", "no_manager", "/torch_1", bytes))
    end
    assert.equal(1, ask "count")
  end)
end)
