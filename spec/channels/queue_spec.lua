local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local code, LARGE = helpers.code, helpers.LARGE

for method, place in pairs(helpers.PLACES) do
  describe("a " .. method .. " channel", function()
    it("delivers in order, round and round its ring", function()
      local channel = shstore.channel(3, place)
      channel:send(0)
      for i = 1, 100 do
        assert.equal(channel, channel:send(i))
        assert.equal(2, #channel)
        assert.equal(i - 1, channel:receive())
      end
    end)

    it("takes exactly its capacity, whatever the sizes", function()
      local channel = shstore.channel(5, place)
      for i = 1, 5 do
        assert(channel:send(LARGE:rep(i - 1), 0))
      end
      assert.equal("ETIMEDOUT", code(channel:send("small", 0)))
      assert.equal("ETIMEDOUT", code(channel:send(LARGE, 0.01)))
      assert.equal(5, #channel)
      assert.same({ "", LARGE, LARGE:rep(2), LARGE:rep(3), LARGE:rep(4) }, helpers.drain(channel))
    end)

    it("carries messages of every length around those of a slot and of the arenas", function()
      local channel = shstore.channel(2, place)
      for _, edge in ipairs { 244, 2 ^ 12, 2 ^ 14, 2 ^ 18 } do
        for length = edge - 24, edge + 1 do
          local text = LARGE:sub(1, length)
          assert.is_true(channel:send(text):receive() == text)
        end
      end
    end)

    it("agrees with a plain list through random sends and receives of all sizes", function()
      math.randomseed(1)
      local channel, list = shstore.channel(12, place), {}
      for turn = 1, 3000 do
        if math.random() < 0.55 then
          local text = LARGE:sub(turn % 10 + 1, math.floor(2 ^ (math.random() * 17.5)))
          assert.equal(#list < 12, channel:send(text, 0) ~= nil)
          list[#list + 1] = #list < 12 and text or nil
        else
          assert.is_true(channel:receive(0) == table.remove(list, 1))
        end
      end
    end)

    it("carries a message of 20 MB", function()
      local text = LARGE:rep(75)
      assert.is_true(shstore.channel(1, place):send(text):receive() == text)
    end)

    it("gives what was queued before close, and then EPIPE", function()
      local channel = shstore.channel(4, place)
      channel:send(1):send(LARGE)
      assert.is_false(channel:is_closed())
      assert.equal(channel, channel:close():close())
      assert.is_true(channel:is_closed())
      assert.equal("EPIPE", code(channel:send(3)))
      assert.equal("EPIPE", code(channel:send(LARGE)))
      assert.same({ 1, LARGE }, { channel:receive(), channel:receive() })
      assert.equal("EPIPE", code(channel:receive()))
    end)

    it("travels through another channel", function()
      local requests = shstore.channel()
      local server = support.fork(function()
        local request = requests:receive()
        request.reply_to:send(request.n + 1)
      end)
      local replies = shstore.channel(1, place)
      requests:send { n = 41, reply_to = replies }
      assert.equal(42, replies:receive())
      server:get()
    end)

    it("opens from its handle in an unrelated process, whose messages outlive it", function()
      local channel = shstore.channel(4, place)
      support
        .start(
          [[
            local channel = assert(require("shstore").open(...))
            assert(channel:send "small")
            assert(channel:send(("0123456789"):rep(27000)))
          ]],
          { args = { channel:share() }, env = { SHSTORE_GRACE = 0 } }
        )
        :get()
      shstore.stats()
      assert.same({ "small", LARGE }, helpers.drain(channel))
    end)
  end)
end

describe("a channel", function()
  it("has room for 64 messages by default", function()
    assert.equal(64, shstore.channel():capacity())
  end)

  it("carries false, cycles, functions and metatables", function()
    local channel, factor = shstore.channel(), 3
    assert.is_false(channel:send(false):receive())
    local cycle = {}
    cycle.next = cycle
    cycle = channel:send(cycle):receive()
    assert.equal(cycle, cycle.next)
    local callable = setmetatable({}, {
      __call = function(_, n)
        return n * factor
      end,
    })
    assert.equal(21, channel:send(callable):receive()(7))
  end)

  it("times out when empty", function()
    local channel = shstore.channel()
    assert.equal("ETIMEDOUT", code(channel:receive(0)))
    for _, seconds in ipairs { 1e-9, 0.001, 0.08 } do
      local start = support.now()
      assert.equal("ETIMEDOUT", code(channel:receive(seconds)))
      assert.is_true(support.now() - start >= seconds)
    end
  end)

  it("is equal to itself after a trip, and to no other", function()
    local channel = shstore.channel()
    assert.is_true(shstore.open(channel:share()) == channel)
    assert.is_false(shstore.channel() == channel)
    assert.is_false(shstore.is_storage(channel))
    assert.matches("^shstore channel %(heap%)", tostring(channel))
  end)

  it("refuses misuse at the caller's line, and queues nothing", function()
    local channel = shstore.channel()
    local function refuses(pattern, fn, ...)
      local _, problem = pcall(function(...)
        fn(...)
      end, ...)
      assert.matches("queue_spec.lua:%d+: .*" .. pattern, problem)
    end
    refuses("nil", channel.send, channel, nil)
    refuses("value%.co is a coroutine", channel.send, channel, { co = coroutine.create(print) })
    refuses("timeout", channel.send, channel, 1, -1)
    refuses("timeout", channel.receive, channel, "soon")
    refuses("self must be a channel", channel.receive, shstore.mutex())
    for _, capacity in ipairs { 0, -1, 1.5, 2 ^ 24 + 1, "8" } do
      refuses("capacity", shstore.channel, capacity)
    end
    refuses("unknown option", shstore.channel, 1, { size = 1 })
    refuses('"heap" or "name"', shstore.channel, 1, { shared = "fd" })
    refuses('"heap" or "name"', shstore.channel, 1, { shared = false })
    assert.equal(0, #channel)
    channel:release():release()
    refuses("released", channel.send, channel, 1)
    refuses("released", channel.receive, channel)
    assert.equal("shstore channel (released)", tostring(channel))
  end)

  it("raises, naming the limit, when the heap has no room for it or for a message", function()
    local script = [[
      local shstore = require "shstore"
      print(select(2, pcall(shstore.channel, 2 ^ 24)))
      local channel = shstore.channel()
      print(select(2, pcall(channel.send, channel, ("x"):rep(2 ^ 24))))
      print(#channel, channel:send "still works":receive())
    ]]
    local output = support.start(script, { env = { SHSTORE_HEAP_LIMIT = 2 ^ 23 } }):get()
    assert.matches("^[^\n]*HEAP_LIMIT[^\n]*\n[^\n]*HEAP_LIMIT[^\n]*\n0\tstill works\n$", output)
  end)

  it("survives being released by the value that it is sending", function()
    local channel, class = shstore.channel(), {}
    shstore.register("spec.releases_its_channel", class, {
      encode = function()
        channel:release()
        return shstore.new("uint8", 8)
      end,
      decode = function() end,
    })
    assert.error_matches(function()
      channel:send(setmetatable({}, class))
    end, "released")
  end)
end)
