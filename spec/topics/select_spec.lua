local helpers = require "spec.topics.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local code = helpers.code

local function new_pool()
  local pool = shstore.pool { workers = 1 }
  support.defer(function()
    pool:kill()
  end)
  return pool
end

-- A job that ends when something is sent on the channel.
local function submit_gated(pool, gate)
  return pool:submit(function()
    return gate:receive()
  end)
end

describe("select", function()
  it("gives the entry that is ready, and takes nothing", function()
    local channel, topic, gate = shstore.channel(), shstore.topic(), shstore.channel()
    local future = submit_gated(new_pool(), gate)
    local list = { channel, topic, future }
    assert.equal("ETIMEDOUT", code(shstore.select(list, 0)))
    assert.equal("ETIMEDOUT", code(shstore.select(list, 0.002)))
    channel:send "message"
    assert.same(
      { 1, 1, "message" },
      { shstore.select(list), shstore.select(list), channel:receive(0) }
    )
    topic:publish "news"
    assert.same(
      { 2, 2, "news", 1 },
      { shstore.select(list), shstore.select(list), topic:receive(0) }
    )
    gate:send "result"
    assert.same({ 3, 3, "result" }, { shstore.select(list), shstore.select(list), future:get() })
    assert.equal(2, shstore.select { topic, channel:close() })
  end)

  it("gives every ready entry its turn, beside selects on other lists", function()
    local topic, ended = shstore.topic(), new_pool():submit(os.clock)
    topic:publish(1)
    ended:wait()
    local list = { shstore.channel():send(1), shstore.channel(), topic, ended }
    local others, turns = { shstore.channel():send(1), shstore.channel():close() }, { 0, 0, 0, 0 }
    for _ = 1, 30 do
      local index = shstore.select { unpack(list) }
      turns[index] = turns[index] + 1
      shstore.select(others)
    end
    assert.same({ 10, 0, 10, 10 }, turns)
  end)

  it("sleeps without waking until any kind of entry is ready", function()
    local channel, topic, gate = shstore.channel(), shstore.topic(), shstore.channel()
    local chosen = shstore.channel()
    local child = support.fork(function()
      local pool = shstore.pool { workers = 1 }
      local unrelated = pool:submit(os.clock):on_done(os.clock)
      local list = { channel, topic, submit_gated(pool, gate), submit_gated(pool, gate) }
      for _ = 1, 3 do
        local index = shstore.select(list)
        chosen:send(index)
        local _ = index < 3 and list[index]:receive()
      end
      pool:kill()
      return unrelated:status()
    end)
    for index, wake in ipairs { channel.send, topic.publish, gate.send } do
      helpers.wait_asleep(child)
      wake(({ channel, topic, gate })[index], true)
      assert.equal(index, chosen:receive())
    end
    assert.equal("done", child:get())
  end)

  it("wakes for a future whose worker has died", function()
    local pool = new_pool()
    local future = pool:submit(function()
      os.exit(3)
    end)
    assert.equal(2, shstore.select { shstore.channel(), future })
    assert.equal("died", future:status())
  end)

  it("misses nothing that an unrelated program sends on any of 100 channels", function()
    local channels, courier = {}, shstore.channel()
    for i = 1, 100 do
      channels[i] = shstore.channel(1, { shared = i % 10 == 0 and "name" or "heap" })
    end
    local sender = support.start(
      [[
        local courier = assert(require("shstore").open(...))
        local channels = courier:receive()
        for i = 1, 200 do
          courier:receive(i % 4 * 0.0004)
          channels[i * 37 % 100 + 1]:send(i)
        end
      ]],
      { args = { courier:send(channels):share() } }
    )
    local sum = 0
    for _ = 1, 200 do
      sum = sum + assert(channels[shstore.select(channels)]:receive(0))
    end
    assert.equal(200 * 201 / 2, sum)
    sender:get()
  end)

  it("leaves few threads behind, and wakes for an object that has lost its own", function()
    local function count_threads()
      return #support.list_directory "/proc/self/task"
    end
    local before, watched, replies = count_threads(), shstore.channel(), {}
    local fd = watched:fd()
    for i = 1, 100 do
      replies[i] = shstore.channel()
      repeat -- until it has had time to sleep
        assert.equal("ETIMEDOUT", code(shstore.select({ replies[i] }, 0.001)))
      until count_threads() > before + math.min(i, 64)
    end
    support.wait_until(function()
      return count_threads() <= before + 1 + 64 + 1
    end, "the older threads to end")
    local parent = posix.C.getpid()
    local sender = support.fork(function()
      support.wait_state(parent, "S")
      replies[1]:send(1)
      watched:send(2)
    end)
    assert.equal(1, shstore.select(replies))
    assert.is_true(posix.readable(fd, 30))
    sender:get()
  end)

  it("ends at one Ctrl-C", function()
    local child = support.start(
      [[
        local shstore = require "shstore"
        local list = { shstore.channel(), shstore.topic() }
        shstore.select(list, 0.001)
        print "ready"
        shstore.select(list)
      ]],
      { group = true }
    )
    assert.equal("ready", child:read_line())
    support.wait_state(child.pid, "S")
    support.kill(-child.pid, "INT")
    assert.matches("interrupted!", child:wait().stderr)
  end)

  it("refuses what it cannot wait for", function()
    local ready, error_of = shstore.channel():send(1), support.error_of
    assert.matches("list must be a list of", error_of(shstore.select, ready))
    assert.matches(
      "list%[2%] must be a channel, a topic or a future",
      error_of(shstore.select, { ready, 5 })
    )
    assert.matches("list%[1%] must be", error_of(shstore.select, { shstore.mutex() }))
    assert.matches(
      "list%[2%].*released",
      error_of(shstore.select, { ready, shstore.topic():release() })
    )
    assert.matches("list", error_of(shstore.select, { ready, nil, ready }))
    assert.matches("timeout", error_of(shstore.select, { ready }, "soon"))
    assert.matches("for ever", error_of(shstore.select, {}))
    assert.equal("ETIMEDOUT", code(shstore.select({}, 0.001)))
  end)
end)
