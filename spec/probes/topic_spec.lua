local helpers = require "spec.topics.helpers"
local posix = require "spec.support.posix"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local LARGE, NAMED = helpers.LARGE, helpers.PLACES.name
local lengths_in = helpers.lengths_in

local function publish(topic, text, place)
  return helpers.publish(topic, text, helpers.lasting(place))
end

local function new_topic(keep, place)
  shstore.new("uint8", 1):release() -- starts the heap that the children will share
  local topic = helpers.topic(keep, place)
  return topic, { bytes = support.live_bytes(), names = support.shm_names() }
end

-- What dead processes held must come back while the topic is still there.
local function assert_holds_nothing(topic, keep, before)
  for _ = 1, keep do
    topic:publish(true)
  end
  assert.equal(before.bytes, support.live_bytes())
  support.wait_until(function()
    return pcall(assert.same, before.names, support.shm_names())
  end, "the dropped names to go")
end

-- Gives the child once it has stopped, or has ended without reaching the step.
local function fork_until_stopped(probe, work)
  local child = probe:fork(work)
  support.wait_until(function()
    return probe:fired() and support.process_state(child.pid) == "T" or child:poll()
  end, "a stop")
  return child
end

local function resume(child)
  return (child:poll() and child or child:kill "CONT"):get()
end

-- `only` leaves out the steps of the heap or of names, where another case or spec has them.
local CASES = {
  { name = "a small value on the heap", text = "0123", place = {} },
  { name = "a value in the arena", text = helpers.MEDIUM, place = {}, only = "topic." },
  { name = "a large value on the heap", text = LARGE, place = {} },
  { name = "a large value by name", text = LARGE, place = NAMED, only = "topic." },
}

for _, case in ipairs(CASES) do
  local text, place = case.text, case.place

  local function kill_publisher(victim, rescuer)
    local topic, before = new_topic(1, place)
    publish(topic, text, place)
    local newest = 1
    for _, probe in ipairs { victim, rescuer } do
      probe:run(function()
        publish(topic, text, place)
      end)
      local value, number = assert(topic:latest())
      assert(number == newest + 1 or number == newest and probe:fired())
      assert.equal(#text, helpers.length_of(value))
      newest = number
    end
    assert.equal(newest + 1, publish(topic, "01", place))
    assert.equal("2", lengths_in(topic))
    assert_holds_nothing(topic, 1, before)
  end

  local function read(topic)
    return function()
      local value, number = assert(topic:receive(0))
      return helpers.length_of(value), number
    end
  end

  describe(case.name, function()
    it("is published whole or not at all when its publisher is killed", function()
      support.note("%d steps", probes.each_step({ prefix = case.only }, kill_publisher))
    end)

    it("harms nobody when the next publisher is killed too", function()
      local recovery = { prefix = "topic.", recovery_prefix = case.only, stride = 2 }
      support.note("%d pairs of steps", probes.each_step_and_recovery(recovery, kill_publisher))
    end)

    it("stays for others when a reader is killed", function()
      probes.each_step({ prefix = case.only }, function(probe)
        local topic, before = new_topic(1, place)
        publish(topic, text, place)
        probe:run(read(topic))
        assert.equal(tostring(#text), lengths_in(topic))
        assert_holds_nothing(topic, 1, before)
      end)
    end)

    -- The publisher comes round to the reader's slot and bytes, and frees its storage.
    it("is replaced without waiting for a stopped reader, who gets a whole one", function()
      local steps = probes.each_step({ action = "stop" }, function(probe)
        local topic, before = new_topic(1, place)
        local later = shstore.from("int32", { #text - 1 }, place)
        publish(topic, text, place)
        local reader = fork_until_stopped(probe, read(topic))
        for number = 2, 20 do
          assert.equal(number, topic:publish { text:sub(1, -2), later })
        end
        local length, number = resume(reader)
        assert.equal(number == 1 and #text or #text - 1, length)
        later:release()
        assert_holds_nothing(topic, 1, before)
      end)
      support.note("%d steps", steps)
    end)

    it("is published whole or not at all when a call fails", function()
      local calls = probes.each_call({ action = "fail_onward" }, function(probe)
        local topic = new_topic(1, place)
        local ok = probe:pcall(publish, topic, text, place)
        assert.equal(ok and tostring(#text) or "", lengths_in(topic))
      end)
      support.note("%d calls", calls)
    end)

    it("is still there after a call has failed in a reader", function()
      probes.each_call({ action = "fail_onward" }, function(probe)
        local topic = new_topic(1, place)
        publish(topic, text, place)
        local ok, value, problem = probe:pcall(topic.receive, topic, 0)
        assert(ok and value or probe:fired(), problem)
        assert.equal(#text, helpers.length_of(ok and value or assert(topic:latest())))
      end)
    end)
  end)
end

describe("a reader that is stopped with a storage's lock", function()
  -- This process holds `reused` too, and the topic alone holds the other storage.
  local function new_scene(text)
    local topic, before = new_topic(1)
    local reused, once = shstore.from("int32", { 7 }), shstore.from("int32", { 8 })
    topic:publish { text, reused, once }
    once:release()
    local scene = { topic = topic, reused = reused }

    function scene.stop_reader(probe)
      return fork_until_stopped(probe, function()
        reused:release()
        local value = assert(topic:latest())
        assert(value[2][1] == 7)
        value[2]:release()
        local _ = value[3] and value[3]:release()
      end)
    end

    function scene.republish()
      topic:publish { "", reused }
      topic:publish { "", reused }
    end

    function scene.check()
      reused:release()
      support.live_bytes()
      assert.equal(7, topic:latest()[2][1])
      assert_holds_nothing(topic, 1, before)
    end
    return scene
  end

  -- A fork takes every storage's lock, so it comes first. Gives a function that runs the child.
  local function fork_for_later(probe, work)
    local go = support.event()
    local child = support.fork(function()
      go:wait()
      probe:arm()
      work()
    end)
    return function()
      go:set()
      assert(child:wait().ok or probe:fired())
    end
  end

  it("does not hold up publishing that same storage, which then stays", function()
    probes.each_step({ action = "stop", prefix = "heap." }, function(probe)
      local scene = new_scene ""
      local reader = scene.stop_reader(probe)
      scene.republish()
      resume(reader)
      scene.check()
    end)
  end)

  for _, stop in ipairs {
    { "", 1, "heap.hold_counted" },
    { "", 2, "heap.hold_counted" },
    { "", 3, "heap.hold_erased" },
    { LARGE, 1, "heap.hold_counted" },
  } do
    local text, nth, step = unpack(stop)
    local name = "loses nothing when the publisher is killed too (%d bytes, at %s number %d)"
    it(name:format(#text, step, nth), function()
      probes.each_step(function(probe)
        local scene = new_scene(text)
        local run_publisher = fork_for_later(probe, scene.republish)
        local reader = scene.stop_reader(probes.new("stop", nth, step))
        run_publisher()
        resume(reader)
        scene.check()
      end)
    end)
  end

  it("has the count mended even if the first to try is killed", function()
    probes.each_step({ prefix = "heap." }, function(probe)
      local scene = new_scene ""
      local run_mender = fork_for_later(probe, function()
        shstore.stats()
      end)
      local reader = scene.stop_reader(probes.new("stop", 1, "heap.hold_counted"))
      scene.republish()
      reader:kill():wait()
      run_mender()
      scene.check()
    end)
  end)
end)

describe("a killed publisher", function()
  it("does not keep its value from a sleeping receive, select or event loop", function()
    local WAITS = {
      function(topic)
        return topic:receive()
      end,
      function(topic)
        return shstore.select { shstore.channel(), topic }
      end,
      not support.is_windows and function(topic)
        return posix.readable(topic:fd(), 30)
      end or nil,
    }
    probes.each_step(function(probe)
      local topic, readers = shstore.topic(), {}
      for i, wait in ipairs(WAITS) do
        readers[i] = support.fork(function()
          return assert(wait(topic))
        end)
      end
      helpers.wait_asleep(unpack(readers))
      probe:run(function()
        topic:publish(1)
      end)
      local _ = topic:latest() or topic:publish(1)
      for _, reader in ipairs(readers) do
        reader:get()
      end
    end)
  end)
end)

describe("a failing call", function()
  it("leaves a topic as it was when it cannot move to a name", function()
    probes.each_call(function(probe)
      local topic = shstore.topic { keep = 2 }
      publish(topic, "0")
      publish(topic, LARGE)
      local ok, handle = probe:pcall(topic.share, topic, "name")
      assert(ok and handle or probe:fired())
      assert.equal("1 " .. #LARGE, lengths_in(topic))
    end)
  end)

  it("makes fd and select say why, and lets them be called again", function()
    probes.each_call({ action = "fail_onward" }, function(probe)
      local channel, topic = shstore.channel(), shstore.topic()
      local ok, problem = probe:pcall(function()
        channel:fd()
        local _, message, code = shstore.select({ channel, topic }, 0.002)
        return code ~= "ETIMEDOUT" and message or nil
      end)
      assert(ok and not problem or problem:find "cannot" or problem:find "memory", problem)
      topic:publish(1)
      assert.equal(2, shstore.select { channel, topic })
      assert.is_true(posix.readable(channel:send(1):fd()))
    end)
  end)
end)
