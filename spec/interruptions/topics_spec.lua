local interruptions = require "spec.support.interruptions"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local each_error, each_finalizer = interruptions.each_error, interruptions.each_finalizer

-- Encoding one of these runs Lua code.
local Tag = {}
shstore.register("interruptions.Tag", Tag, {
  encode = function(tag)
    return { tag.name }
  end,
  decode = function(fields)
    return setmetatable({ name = fields[1] }, Tag)
  end,
})

local function make_value(padding)
  return {
    tag = setmetatable({ name = "tag" }, Tag),
    shared = shstore.new("int32", 1):fill(7),
    private = shstore.new("int32", 1, { shared = false }):fill(7),
    padding = ("x"):rep(padding or 0),
  }
end

local function publish(topic, padding)
  local value = make_value(padding)
  local number = topic:publish(value)
  value.shared:release()
  return number
end

local function assert_whole(value)
  assert.same({ 7, 7 }, { value.shared[1], value.private[1] })
end

describe("an error at any moment", function()
  for place, padding in pairs { ["in the topic"] = 0, spilled = 2 ^ 15 } do
    it(("of a topic's receive loses no value (%s)"):format(place), function()
      local topic = shstore.topic { keep = 2 }
      local fd = not support.is_windows and topic:fd()
      each_error(function(strike)
        local expected = publish(topic, padding)
        local ok, value, number = strike(topic.receive, topic)
        if not ok then
          assert.is_true(not fd or posix.readable(fd))
          value, number = topic:receive(0)
        end
        assert_whole(value)
        assert.equal(expected, number)
        assert.is_nil(topic:receive(0))
      end)
    end)
  end

  it("of a topic's receive loses no storage that comes alone", function()
    local topic = shstore.topic()
    each_error(function(strike)
      local storage = shstore.new("int32", 1):fill(7)
      local expected = topic:publish(storage)
      storage:release()
      local ok, value, number = strike(topic.receive, topic)
      if not ok then
        value, number = topic:receive()
      end
      assert.same({ 7, expected }, { value[1], number })
    end)
  end)

  it("of latest leaves the value", function()
    local topic = shstore.topic()
    each_error(function(strike)
      publish(topic)
      local ok, value = strike(topic.latest, topic)
      assert_whole(ok and value or topic:latest())
    end)
  end)

  it("of publish adds the value only if it returns", function()
    local topic = shstore.topic()
    each_error(function(strike)
      local before = publish(topic)
      local ok = strike(topic.publish, topic, make_value())
      local value, number = topic:latest()
      assert_whole(value)
      assert.equal(ok and before + 1 or before, number)
    end)
  end)

  it("of making and watching a topic leaves nothing behind", function()
    each_error(function(strike)
      strike(function()
        shstore.topic({ keep = 2 }):fd()
      end)
    end)
  end)

  it("of select takes nothing", function()
    local pool, channel, topic = shstore.pool { workers = 1 }, shstore.channel(), shstore.topic()
    each_error(function(strike)
      local future = pool:submit(math.abs, -7)
      local list = { channel, topic, future }
      local ok, index = strike(shstore.select, list)
      assert.same({ 3, 7 }, { ok and index or shstore.select(list), future:get() })
      channel:send "message"
      assert.same({ 1, "message" }, { shstore.select { channel, topic }, channel:receive(0) })
    end)
    pool:close()
  end)
end)

describe("a finalizer at any moment", function()
  for _, method in ipairs { "receive", "latest", "publish" } do
    it(("may release the topic under its %s"):format(method), function()
      each_finalizer(function(strike)
        local topic = shstore.topic()
        publish(topic)
        local function release()
          topic:release()
        end
        local argument = method == "publish" and make_value() or nil
        local ok, result = strike(release, topic[method], topic, argument)
        if not ok then
          assert.matches("released", result)
        elseif type(result) ~= "number" then
          assert_whole(result)
        end
      end)
    end)
  end

  it("may replace and receive values under a receive, and none comes twice", function()
    local topic = shstore.topic()
    each_finalizer(function(strike)
      local inner
      local function meddle()
        publish(topic)
        inner = select(2, topic:receive(0))
      end
      publish(topic)
      local ok, value, number, code = strike(meddle, topic.receive, topic, 0)
      assert(ok and (value and number ~= inner or code == "ETIMEDOUT"))
      local _ = value and assert_whole(value)
    end)
  end)

  it("may release an entry under select", function()
    each_finalizer(function(strike)
      local channel = shstore.channel()
      local function release()
        channel:release()
      end
      local ok, problem, _, code = strike(release, shstore.select, { channel }, 0.0005)
      assert(ok and code == "ETIMEDOUT" or problem:find "released", problem)
    end)
  end)
end)
