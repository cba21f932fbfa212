local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local LARGE = helpers.LARGE

local function made_with(shared)
  return function(size)
    return shstore.new("int32", size, { shared = shared })
  end
end

local SHARED_KINDS = {
  heap = made_with "heap",
  fd = made_with "fd",
  name = made_with "name",
  file = function(count)
    return assert(
      shstore.map("int32", support.tmpdir() .. "/data", { mode = "shared", count = count })
    )
  end,
}

local live_bytes = support.live_bytes

for method, place in pairs(helpers.PLACES) do
  describe("storages on a " .. method .. " channel", function()
    for kind, make in pairs(SHARED_KINDS) do
      it("go by reference when shared by " .. kind .. ", in both directions", function()
        local there, back = shstore.channel(1, place), shstore.channel(1, place)
        local child = support.fork(function()
          local message = assert(there:receive())
          message.whole:fill(7)
          message.view[1] = 8
          back:send { message.whole, LARGE }
          there:receive()
        end)
        local storage = make(4)
        there:send { whole = storage, view = storage:slice(3, 2) }
        assert.is_true(back:receive()[1] == storage)
        assert.same({ 7, 7, 8, 7 }, storage:totable())
        there:close()
        child:get()
      end)

      it("stay while queued after the sender lets go of a " .. kind .. " storage", function()
        local channel, storage = shstore.channel(1, place), make(4):fill(5)
        channel:send(storage)
        storage:release()
        assert.same({ 5, 5, 5, 5 }, channel:receive():totable())
      end)

      it("are let go when the channel goes with a " .. kind .. " storage queued", function()
        local function usage()
          return { live_bytes(), shstore.stats().descriptors, support.shm_names() }
        end
        local channel = shstore.channel(3, place)
        channel:send(make(1)):receive() -- starts whatever this kind needs in order to travel
        channel:release()
        local before = usage()
        channel = shstore.channel(3, place)
        channel:send(make(4)):send({ make(4), helpers.MEDIUM }):send { make(4), LARGE }
        channel:release()
        assert.same(before, usage())
      end)
    end

    it("are copied when private", function()
      local storage = shstore.from("float32", { 1, 2 }, { shared = false })
      local copy = shstore.channel(1, place):send(storage):receive()
      storage[1] = 9
      assert.same({ 1, 2 }, copy:totable())
    end)

    it("keep their type and shape when empty", function()
      local channel = shstore.channel(1, place)
      for _, shared in ipairs { false, "heap", support.FD_OR_NAME, "name" } do
        for _, shape in ipairs { { 0 }, { 0, 4 } } do
          local empty = channel:send(shstore.new("int16", shape, { shared = shared })):receive()
          assert.same({ "int16", shape }, { empty:type(), empty:shape() })
        end
      end
    end)

    it("outlive a child that sent them and exited", function()
      local channel = shstore.channel(10, place)
      shstore.new("uint8", 1):release() -- starts the heap that the child will share
      support
        .fork(function()
          for i = 1, 10 do
            channel:send(shstore.new("float64", 1000):fill(i))
          end
        end)
        :get()
      shstore.trim()
      for i = 1, 10 do
        assert.equal(shstore.new("float64", 1000):fill(i):bytes(), channel:receive():bytes())
      end
    end)

    it("outlive their sender with no grace, when of the channel's own kind", function()
      helpers.require_outliving(method)
      local channel = shstore.channel(2, place)
      local function send()
        channel:send { shstore.new("int32", 1, place):fill(1) }
        channel:send { shstore.new("int32", 1, place):fill(2), LARGE }
      end
      support.fork(send, { env = { SHSTORE_GRACE = 0 } }):get()
      shstore.stats()
      assert.equal(1, channel:receive()[1][1])
      assert.equal(2, channel:receive()[1][1])
    end)

    it("give ESTALE for a message whose memory died with its sender, and go on", function()
      local channel = shstore.channel(4, place)
      local script = [[
        local shstore = require "shstore"
        local channel = assert(shstore.open(...))
        local kept = shstore.new("int32", 4, { shared = "name" })
        channel:send { kept, shstore.new("int32", 4, { shared = "fd" }) }
        channel:send "next"
      ]]
      support.start(script, { args = { channel:share() } }):get()
      assert.equal("ESTALE", helpers.code(channel:receive()))
      assert.equal("next", channel:receive())
    end)

    it("give ESTALE for a name or a file that was removed", function()
      local channel = shstore.channel(2, place)
      local name, path = support.unique_name(), support.tmpdir() .. "/data"
      local named = shstore.new("int32", 1, { name = name })
      local mapped = assert(shstore.map("int32", path, { mode = "shared", count = 1 }))
      channel:send(named):send(mapped)
      named:release()
      mapped:release()
      assert(shstore.unlink(name) and os.remove(path))
      assert.equal("ESTALE", helpers.code(channel:receive()))
      assert.equal("ESTALE", helpers.code(channel:receive()))
    end)

    it("are not held by a send that failed", function()
      local channel = shstore.channel(1, place):send(1)
      local before = live_bytes()
      assert.is_nil(channel:send({ shstore.new("uint8", 1e6), LARGE }, 0))
      assert.is_nil(channel:close():send(shstore.new("uint8", 1e6)))
      assert.equal(before, live_bytes())
    end)

    it("can still move after a send that failed, unless another succeeded", function()
      local sent, unsent = shstore.new("uint8", 1), shstore.new("uint8", 1)
      local channel = shstore.channel(1, place):send(sent)
      assert.is_nil(channel:send({ sent, unsent }, 0))
      assert.is_nil(channel:close():send { sent, unsent })
      assert.equal(2, #unsent:resize(2))
      assert.error_matches(function()
        sent:resize(2)
      end, "sent by reference")
    end)
  end)
end

describe("a queued storage", function()
  it("outlives a program that was started with the channel's handle", function()
    local channel = shstore.channel()
    local script = [[
      local shstore = require "shstore"
      local channel = assert(shstore.open(...))
      channel:send(shstore.from("int32", { 1, 2, 3 }))
    ]]
    support.start(script, { args = { channel:share() }, env = { SHSTORE_GRACE = 0 } }):get()
    shstore.trim()
    assert.same({ 1, 2, 3 }, assert(channel:receive()):totable())
  end)

  it("keeps its name until it is received and dropped", function()
    local channel, name = shstore.channel(), support.unique_name()
    local storage = shstore.new("uint8", 4, { name = name })
    channel:send(storage)
    storage:release()
    assert(shstore.open(name)):release()
    channel:receive():release()
    assert.equal("ENOENT", helpers.code(shstore.open(name)))
  end)

  it("comes back when the channel's last holder is killed", function()
    shstore.new("uint8", 1):release()
    local before = live_bytes()
    local child = helpers.fork_and_linger(function()
      _G.channel = shstore.channel():send { shstore.new("uint8", 1e6), LARGE }
    end)
    assert.is_true(live_bytes() > before + 1e6)
    child:kill():wait()
    assert.equal(before, live_bytes())
  end)

  it("is not dropped when one of several holders of the channel lets go", function()
    for _, place in pairs(helpers.PLACES) do
      local channel = shstore.channel(1, place):send(shstore.from("uint8", { 3 }))
      support
        .fork(function()
          channel:release()
        end)
        :get()
      assert.equal(3, channel:receive(0)[1])
    end
  end)
end)
