local helpers = require "spec.topics.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local code, publish, reopen = helpers.code, helpers.publish, helpers.reopen
local LARGE, MEDIUM = helpers.LARGE, helpers.MEDIUM

for method, place in pairs(helpers.PLACES) do
  describe("a topic shared by " .. method, function()
    it("has nothing before its first value", function()
      local topic = helpers.topic(nil, place)
      assert.equal(method, topic:sharing())
      assert.equal("ENOENT", code(topic:latest()))
      assert.equal("ETIMEDOUT", code(topic:receive(0)))
      assert.equal("ETIMEDOUT", code(topic:receive(0.001)))
    end)

    it("numbers its values, and keeps only the last by default", function()
      local topic = helpers.topic(nil, place)
      assert.same({ 1, 2, 3 }, { topic:publish "a", topic:publish "b", topic:publish(false) })
      assert.same({ false, 3 }, { topic:latest() })
      assert.same({ false, 3 }, { topic:receive() })
      assert.equal("ETIMEDOUT", code(topic:receive(0)))
      assert.same({ false, 3 }, { topic:latest() })
    end)

    it("gives each object every kept value once, and shows gaps", function()
      local topic = helpers.topic(3, place)
      local slow = reopen(topic)
      for i = 1, 100 do
        topic:publish { i }
        assert.same({ { i }, i }, { slow:latest() })
        assert.same({ { i }, i }, { topic:receive(0) })
      end
      assert.same({ { 98 }, 98 }, { slow:receive(0) })
      topic:publish { 101 }
      topic:publish { 102 }
      assert.same({ { 100 }, { 101 }, { 102 } }, helpers.drain(slow))
      assert.is_true(slow == topic)
    end)

    it("keeps values of every size whole, with their storages", function()
      local topic, kept = helpers.topic(4, place), {}
      for i = 1, 200 do
        local length = i % 50 == 0 and #LARGE or i * i * 7 % 9000
        publish(topic, LARGE:sub(1, length), place)
        kept[i] = length
        assert.equal(table.concat(kept, " ", math.max(i - 3, 1)), helpers.lengths_in(topic))
      end
    end)

    it("lets go of a storage when it is no longer kept, but not under a reader", function()
      local topic = helpers.topic(1, place)
      local storage = shstore.from("int32", { 7 }, place)
      local handle = storage:share()
      topic:publish(storage)
      storage:release()
      local first, second = topic:latest(), topic:latest()
      first[1] = 8
      first:release()
      topic:publish "next"
      assert.equal(8, second[1])
      second:release()
      assert.equal("ESTALE", code(shstore.open(handle)))
    end)

    it("lets go of every kind of storage with its last holder", function()
      local topic, handles = helpers.topic(3, place), {}
      for i, shared in ipairs { "heap", "name", support.FD_OR_NAME } do
        local storage = shstore.from("int32", { i }, { shared = shared })
        handles[i] = storage:share()
        topic:publish(storage)
        storage:release()
      end
      for _ = 1, 2 do
        local reader = reopen(topic)
        for i, storage in ipairs(helpers.drain(reader)) do
          assert.equal(i, storage[1])
          storage:release()
        end
        reader:release()
      end
      topic:release()
      assert.equal(0, support.live_bytes())
      for _, handle in ipairs(handles) do
        assert.equal("ESTALE", code(shstore.open(handle)))
      end
    end)

    it("keeps the storage of a publisher that was killed", function()
      helpers.require_outliving(method)
      shstore.new("uint8", 1):release()
      local topic = helpers.topic(1, place)
      helpers
        .fork_and_linger(function()
          publish(topic, LARGE, place)
        end)
        :kill()
        :wait()
      shstore.stats()
      assert.equal(#LARGE, helpers.length_of(topic:latest()))
    end)

    it("gives whole values, in order, to readers that race with two publishers", function()
      local topic, children = helpers.topic(2, place), {}
      local count = 3000
      for i = 1, 2 do
        children[i] = support.fork(function()
          for n = 1, count do
            local letter = string.char(65 + n % 26)
            local storage = n % 3 == 0 and shstore.from("uint8", { letter:byte() })
            topic:publish { letter:rep(n * 37 % 7000 + 1), storage }
            local _ = storage and storage:release()
          end
        end)
      end
      for _, read in ipairs { "latest", "receive" } do
        children[#children + 1] = support.fork(function()
          local last = select(2, topic:receive())
          while last < 2 * count do
            local value, number = assert(topic[read](topic))
            local text, storage = value[1], value[2]
            assert(number > last or number == last and read == "latest")
            assert(text == text:sub(1, 1):rep(#text) and (not storage or storage[1] == text:byte()))
            last = number
          end
        end)
      end
      for _, child in ipairs(children) do
        child:get()
      end
    end)
  end)
end

describe("a topic", function()
  it("wakes every sleeping reader, whatever became of the others", function()
    local topic, readers = shstore.topic(), {}
    for i = 1, 4 do
      readers[i] = support.fork(function()
        return topic:receive()
      end)
    end
    helpers.wait_asleep(unpack(readers))
    support.wait_state(readers[1]:kill("STOP").pid, "T")
    readers[2]:kill():wait()
    topic:publish "news"
    assert.same({ "news", 1 }, { readers[3]:get() })
    assert.same({ "news", 1 }, { readers[4]:get() })
    assert.same({ "news", 1 }, { readers[1]:kill("CONT"):get() })
  end)

  it("reaches an unrelated program by name, with storages of this heap", function()
    local name = support.unique_name()
    local topic = assert(shstore.topic { name = name })
    assert.equal("EEXIST", code(shstore.topic { name = name }))
    topic:publish { frame = shstore.from("int32", { 42 }) }
    local viewer = [[io.write(assert(require("shstore").open(...)):latest().frame[1])]]
    assert.equal("42", support.run(viewer, { args = { name } }).stdout)
    assert.matches("topic", support.run({ support.build .. "/bin/shstore", "ls" }).stdout)
  end)

  it("outlives every process when it persists", function()
    support.require_linux "persist"
    local name = support.unique_name()
    local publisher = [[
      local shstore = require "shstore"
      local topic = shstore.topic { keep = 2, name = ..., persist = true }
      topic:publish(shstore.from("int32", { 5 }, { shared = "name" }))
      topic:publish(("x"):rep(300000))
    ]]
    assert(support.run(publisher, { args = { name } }).ok)
    local topic = assert(shstore.open(name))
    assert.equal(3, topic:publish "third")
    assert.same({ ("x"):rep(300000), "third" }, helpers.drain(topic))
    topic:release()
    assert(shstore.unlink(name))
  end)

  it("is sent on a channel and to a worker, where it is read from its oldest value", function()
    local topic, pool = shstore.topic { keep = 2 }, shstore.pool { workers = 1 }
    topic:publish "first"
    assert.equal("first", topic:receive())
    assert.equal("first", shstore.channel():send(topic):receive():receive(0))
    pool:call(function()
      topic:publish(topic:receive(0) .. " again")
    end)
    pool:close()
    assert.same({ "first again", 2 }, { topic:receive(0) })
  end)

  it("gives storages that come alone as they were, in a scope, between other values", function()
    local topic, grid = shstore.topic { keep = 8 }, shstore.from("int16", { { 1, 2 }, { 3, 4 } })
    for _, value in ipairs { grid, grid:row(2):readonly(), shstore.mutex(), "text", grid, grid } do
      topic:publish(value)
    end
    assert.same({ 2, 2 }, topic:receive():shape())
    local row = topic:receive()
    assert.same({ "int16", 3 }, { row:type(), row[1] })
    assert.matches("read%-only", support.error_of(row.fill, row, 0))
    assert.matches("mutex", tostring(topic:receive()))
    assert.same({ "text", 4 }, { topic:receive() })
    shstore.scope(function()
      row = topic:receive() and topic:receive()
    end)
    assert.matches("scope", support.error_of(row.fill, row, 0))
    assert.equal("ETIMEDOUT", code(topic:receive(0.001)))
  end)

  it("takes its values and numbers along to a name", function()
    local topic = shstore.topic { keep = 3 }
    for _, text in ipairs { "0", "01", MEDIUM, LARGE, "012" } do
      publish(topic, text)
    end
    assert.equal(3, select(2, topic:receive()))
    topic:share "name"
    assert.equal("name", topic:sharing())
    assert.equal(#MEDIUM .. " " .. #LARGE .. " 3", helpers.lengths_in(topic))
    assert.equal(4, select(2, topic:receive()))
    assert.equal(6, publish(topic, "0123"))
  end)

  it("counts on past 2^28, where its event wraps", function()
    support.require_linux "/dev/shm"
    local name = support.unique_name()
    local topic = shstore.topic { keep = 2, name = name }
    local words = shstore.map("uint32", "/dev/shm/" .. name, { mode = "shared", offset = 64 })
    local start = 2 ^ 28 - 2
    words[200 / 4 + 1], words[256 / 4 + 1], words[264 / 4 + 1] = start, start, start * 16
    for i = 1, 4 do
      assert.equal(start + i, topic:publish(i))
      assert.same({ i, start + i }, { topic:latest() })
    end
  end)

  it("gives EBADMSG for a damaged slot, and keeps the other values whole", function()
    support.require_linux "/dev/shm"
    local name = support.unique_name()
    local topic = shstore.topic { keep = 2, name = name }
    publish(topic, "0", helpers.PLACES.name)
    publish(topic, "0", helpers.PLACES.name)
    local words = shstore.map("uint32", "/dev/shm/" .. name, { mode = "shared", offset = 64 })
    local hold_at = (576 + 2 * 256 + 4) / 4 + 1
    words[hold_at] = 1000
    local first, _, _, problem = topic:receive(0), topic:receive(0)
    assert.same({ 1, "EBADMSG" }, { helpers.length_of(first), problem })
    words[hold_at] = 0
    assert.equal("1 1", helpers.lengths_in(topic))
  end)

  it("gives ESTALE once for a value whose storage has gone, and goes on", function()
    local topic = shstore.topic { keep = 2 }
    support
      .fork(function()
        topic:publish(shstore.new("uint8", 1, { shared = "fd" }))
      end)
      :get()
    assert.equal("ESTALE", code(topic:latest()))
    topic:publish "next"
    assert.equal("ESTALE", code(topic:receive(0)))
    assert.same({ "next", 2 }, { topic:receive(0) })
  end)

  it("refuses misuse, and publishes nothing", function()
    local topic, error_of = shstore.topic(), support.error_of
    assert.matches("value is nil", error_of(topic.publish, topic))
    assert.matches("function", error_of(topic.publish, topic, { shstore.new("int8", 1), print }))
    assert.matches("timeout", error_of(topic.receive, topic, -1))
    assert.matches("self must be a topic", error_of(topic.latest, shstore.channel()))
    assert.matches("keep", error_of(shstore.topic, { keep = 0 }))
    assert.matches("capacity", error_of(shstore.topic, { capacity = 1 }))
    assert.matches("table", error_of(shstore.topic, 3))
    assert.equal("ENOENT", code(topic:latest()))
    for _, method in ipairs { "publish", "latest", "receive", "fd" } do
      assert.matches("released", error_of(topic[method], topic:release(), 1))
    end
  end)
end)
