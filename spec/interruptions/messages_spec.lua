local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"
local support = require "spec.support"

local each_error, each_finalizer = interruptions.each_error, interruptions.each_finalizer
local FUNCTIONS = { functions = true }

local Box = {}
shstore.register("interruptions.Box", Box, {
  encode = function(box)
    return box.contents
  end,
  decode = function(contents)
    return setmetatable({ contents = contents }, Box)
  end,
})

--- A value that takes every path through the serializer. Only it has its storages.
local function make_value(padding)
  local storage = shstore.new("int32", 1):fill(7)
  return {
    box = setmetatable({ contents = shstore.new("int32", 1):fill(7) }, Box),
    private = shstore.new("int32", 1, { shared = false }):fill(7),
    get = function()
      return storage[1]
    end,
    module = math,
    padding = ("x"):rep(padding or 0),
  },
    storage
end

local function release(value, storage)
  value.box.contents:release()
  storage:release()
end

local function assert_whole(value)
  assert.same({ 7, 7, 7 }, { value.box.contents[1], value.private[1], value.get() })
  assert.equal(math, value.module)
end

local function send(channel, padding)
  local value, storage = make_value(padding)
  assert(channel:send(value))
  release(value, storage)
end

describe("an error at any moment", function()
  for place, padding in pairs { ["in the channel"] = 0, spilled = 2 ^ 15 } do
    it(("of receive loses no message (%s), and keeps their order"):format(place), function()
      local channel = shstore.channel()
      each_error(function(strike)
        send(channel, padding)
        channel:send "next"
        local ok, value = strike(channel.receive, channel)
        assert.equal(ok and 1 or 2, #channel)
        assert_whole(ok and value or channel:receive(0))
        assert.equal("next", channel:receive(0))
      end)
    end)
  end

  it("of receive leaves the message to others, once this process lets go of the channel", function()
    local keeper = shstore.channel(1)
    each_error(function(strike)
      -- The queued message is what keeps the channel alive.
      local channel = shstore.channel()
      send(channel)
      keeper:send(channel)
      local ok, value = strike(channel.receive, channel)
      channel:release()
      channel = keeper:receive()
      assert_whole(ok and value or channel:receive(0))
      assert.equal(0, #channel)
    end)
  end)

  it("of receive does not give the message to a forked child as well", function()
    support.require_linux "fork"
    local channel, has_forked = shstore.channel(), false
    each_error(function(strike)
      send(channel)
      local ok = strike(channel.receive, channel)
      local function receive_in_child()
        return channel:receive(0) ~= nil
      end
      local was_taken = not ok and not has_forked and support.fork(receive_in_child):get()
      has_forked = has_forked or not ok and not was_taken
      assert.equal(not ok and not was_taken, channel:receive(0) ~= nil)
    end)
    assert.is_true(has_forked)
  end)

  it("of send queues the message only if it returns", function()
    local channel = shstore.channel()
    each_error(function(strike)
      local ok = strike(channel.send, channel, (make_value()))
      assert.equal(ok and 1 or 0, #channel)
      if ok then
        assert_whole(channel:receive())
      end
    end)
  end)

  it("of encode takes holds only if it returns", function()
    for _, options in ipairs { FUNCTIONS, { functions = true, fds = true } } do
      each_error(function(strike)
        local ok, bytes = strike(shstore.encode, make_value(), options)
        if ok then
          assert_whole(shstore.decode(bytes, FUNCTIONS))
        end
      end)
    end
  end)

  it("of decode leaves bytes that can be decoded again", function()
    each_error(function(strike)
      local original, storage = make_value()
      local bytes = shstore.encode(original, FUNCTIONS)
      release(original, storage)
      local ok, value = strike(shstore.decode, bytes, FUNCTIONS)
      if not ok then
        support.collect()
      end
      assert_whole(ok and value or assert(shstore.decode(bytes, FUNCTIONS)))
    end)
  end)

  it("of loading a module for a message lets the next message load it", function()
    package.preload["interruptions.module"] = function()
      return { answer = function() end }
    end
    support.defer(function()
      package.preload["interruptions.module"], package.loaded["interruptions.module"] = nil, nil
    end)
    local bytes = shstore.encode(require "interruptions.module", FUNCTIONS)
    each_error(function(strike)
      package.loaded["interruptions.module"] = nil
      strike(shstore.decode, bytes, FUNCTIONS)
      assert.is_function(assert(shstore.decode(bytes, FUNCTIONS)).answer)
    end)
  end)

  it("of a mutex's lock or with leaves it held only by a lock that returned", function()
    local mutex = shstore.mutex()
    for _, call in ipairs { { mutex.lock }, { mutex.with, make_value } } do
      each_error(function(strike)
        support
          .fork(function()
            mutex:lock()
          end)
          :wait()
        if call[2] then
          mutex:lock()
          mutex:unlock()
        end
        local ok = strike(call[1], mutex, call[2])
        assert.equal(ok and not call[2], (pcall(mutex.unlock, mutex)))
      end, support.is_windows and 7 or 1)
    end
  end)
end)

describe("a finalizer at any moment", function()
  it("of receive that receives too, or releases the channel, loses no message", function()
    local keeper = shstore.channel(1)
    each_finalizer(function(strike)
      local channel, values = shstore.channel(), {}
      send(channel)
      send(channel)
      keeper:send(channel)
      local ok, value = strike(function()
        values[#values + 1] = channel:receive(0)
        channel:release()
      end, channel.receive, channel)
      assert(ok or value:find "released", value)
      values[#values + 1] = ok and value or nil
      channel = keeper:receive()
      values[#values + 1] = channel:receive(0)
      assert.equal(2, #values)
      assert_whole(values[1])
      assert_whole(values[2])
    end)
  end)

  it("of send that releases what is being sent gives an error or the whole value", function()
    local channel = shstore.channel()
    each_finalizer(function(strike)
      local value, storage = make_value()
      local ok, problem = strike(function()
        assert(shstore.decode(shstore.encode { 1, 2, 3 }))
        release(value, storage)
      end, channel.send, channel, value)
      assert(ok or problem:find "released", problem)
      assert.equal(ok and 1 or 0, #channel)
      if ok then
        assert_whole(channel:receive())
      end
    end)
  end)

  it("of encode or decode that encodes and decodes disturbs neither", function()
    local function copy()
      return shstore.decode(shstore.encode(make_value(), FUNCTIONS), FUNCTIONS)
    end
    each_finalizer(function(strike)
      assert_whole(select(
        2,
        assert(strike(function()
          assert_whole(copy())
        end, copy))
      ))
    end)
  end)
end)
