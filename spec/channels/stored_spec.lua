-- Each fixture is the whole file of a persistent name, as version 1 wrote it on x86-64.
local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local function open_fixture(content)
  local name = support.unique_name()
  local bytes =
    assert(support.read_file(("%s/spec/fixtures/%s-v1.bin"):format(support.root, content)))
  support.write_file("/dev/shm/" .. name, bytes)
  support.defer(function()
    assert(shstore.unlink(name))
  end)
  return assert(shstore.open(name))
end

local it_on_x64 = jit.arch == "x64" and it
  or function(name)
    pending(name .. ": its locks are those of x86-64")
  end

describe("a persistent name from version 1", function()
  it_on_x64("opens as a channel, with its messages", function()
    local channel = open_fixture "channel"
    assert.same({ 2, 2 }, { channel:capacity(), #channel })
    assert.same({ ("second"):rep(50), { third = 3 } }, helpers.drain(channel))
    assert.equal("fourth", channel:send("fourth"):receive())
  end)

  it_on_x64("opens as a dictionary, with each kind of key and value", function()
    local dict = open_fixture "dict"
    local expected = { text = "one", [2] = 2.5, [true] = false, table = { 1, { two = 2 } } }
    expected[""], expected.lasting = ("long"):rep(50), "for a century"
    for i = 1, 20 do
      expected["key" .. i] = i
    end
    for key, value in pairs(expected) do
      assert.same(value, dict:get(key))
    end
    assert.same({ 1, 2, 3 }, dict:get("private"):totable())
    dict:set("private", nil):set("expired", nil)
    assert.same(expected, require("spec.dict.helpers").contents(dict))
    assert.equal(1000, #dict:set("new", ("x"):rep(1000)):get "new")
  end)

  it_on_x64("opens as a topic, with its values and their numbers", function()
    local topic = open_fixture "topic"
    assert.same({ 20, 20 }, { topic:receive(0) })
    assert.same({ ("second"):rep(50), 21 }, { topic:receive(0) })
    assert.same({ 1, 2, 3 }, topic:latest().third:totable())
    assert.equal(23, topic:publish "fourth")
  end)

  it_on_x64("opens as a mutex whose owner died", function()
    local mutex = open_fixture "mutex"
    assert.same({ true, "EOWNERDEAD" }, { mutex:lock(0) })
    mutex:unlock()
  end)

  it("opens as a condition whose signals are past", function()
    local condition, mutex = open_fixture "condition", shstore.mutex()
    assert.equal("ETIMEDOUT", helpers.code(mutex:with(condition.wait, condition, mutex, 0)))
  end)

  it("opens as a string list", function()
    local list = open_fixture "strings"
    assert.same({ 3, "one", "", "three" }, { #list, list[1], list[2], list[3] })
  end)
end)
