local helpers = require "spec.channels.helpers"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local LARGE = helpers.LARGE

local live_bytes = support.live_bytes

--- Sends a message that alone holds a storage.
local function send(channel, text, place)
  local storage = shstore.from("int32", { #text }, helpers.lasting(place))
  local sent, problem, code = channel:send { text, storage }
  storage:release()
  return sent, problem, code
end

--- Takes everything, checks that it is whole, and gives the lengths of the texts.
local function lengths_in(channel)
  local lengths = {}
  for _, message in ipairs(helpers.drain(channel)) do
    if message ~= "rescued" then
      local text, storage = unpack(message)
      assert.is_true(LARGE:sub(1, storage[1]) == text)
      storage:release()
      lengths[#lengths + 1] = #text
    end
  end
  return table.concat(lengths, " ")
end

local function assert_among(choices, value)
  for _, choice in ipairs(choices) do
    if value == choice then
      return
    end
  end
  error(("got %q, expected one of: %s"):format(value, table.concat(choices, "; ")), 2)
end

-- What a dead process held must come back while the channel is still there.
local function assert_holds_nothing(before)
  assert.equal(before.bytes, live_bytes())
  support.wait_until(function()
    return pcall(assert.same, before.names, support.shm_names())
  end, "the dead process's names to go")
end

local function new_channel(capacity, place)
  shstore.new("uint8", 1):release() -- starts the heap that the children will share
  local channel = shstore.channel(capacity, place)
  return channel, { bytes = live_bytes(), names = support.shm_names() }
end

-- `only` leaves out the steps of the heap or of names, where another case or spec has them.
local CASES = {
  { name = "a small message on the heap", text = "0123", place = {} },
  { name = "a message in the arena", text = helpers.MEDIUM, place = {}, only = "channel." },
  { name = "a large message on the heap", text = LARGE, place = {} },
  {
    name = "a large message by name",
    text = LARGE,
    place = { shared = "name" },
    only = "channel.",
  },
}

for _, case in ipairs(CASES) do
  local text, place, steps = case.text, case.place, { prefix = case.only }
  local recovery = { prefix = "channel.", recovery_prefix = case.only }

  local function kill_sender(victim, rescuer)
    local channel, before = new_channel(4, place)
    send(channel, "0", place)
    victim:run(function()
      send(channel, text, place)
    end)
    if rescuer then
      rescuer:run(function()
        channel:send "rescued"
      end)
    end
    send(channel, "01", place)
    assert_among({ "1 2", "1 " .. #text .. " 2" }, lengths_in(channel))
    assert_holds_nothing(before)
  end

  local function kill_receiver(victim, rescuer)
    local channel, before = new_channel(3, place)
    send(channel, text, place)
    send(channel, "0", place)
    send(channel, "01", place)
    for _, probe in ipairs { victim, rescuer } do
      probe:run(function()
        assert(channel:receive())
      end)
    end
    assert_among({ #text .. " 1 2", "1 2", rescuer and "2" }, lengths_in(channel))
    assert_holds_nothing(before)
  end

  describe(case.name, function()
    it("arrives whole or not at all when its sender is killed", function()
      support.note("%d steps", probes.each_step(steps, kill_sender))
    end)

    if case.only then
      it("is let go when senders are killed as they tie or drop its holds", function()
        helpers.require_outliving(place.shared)
        probes.each_step_and_recovery({ prefix = "slot.", recovery_prefix = "slot." }, kill_sender)
      end)
    end

    it("is queued whole or gone when its receiver is killed", function()
      support.note("%d steps", probes.each_step(steps, kill_receiver))
    end)

    it("harms nobody when the next sender is killed too", function()
      support.note("%d pairs of steps", probes.each_step_and_recovery(recovery, kill_sender))
    end)

    it("harms nobody when the next receiver is killed too", function()
      support.note("%d pairs of steps", probes.each_step_and_recovery(recovery, kill_receiver))
    end)

    it("is let go by a receiver when its killed sender was the last", function()
      probes.each_step({ prefix = "channel." }, function(probe)
        local channel, before = new_channel(1, place)
        probe:run(function()
          send(channel, text, place)
        end)
        assert_among({ "", tostring(#text) }, lengths_in(channel))
        assert_holds_nothing(before)
      end)
    end)

    it("is still its sender's when the channel closes under it", function()
      local channel, before = new_channel(1, place)
      local sender = probes.new("stop", 1, "channel.adopted"):fork(function()
        return select(3, send(channel, text, place))
      end)
      support.wait_state(sender.pid, "T")
      channel:close()
      assert.equal("EPIPE", helpers.code(channel:receive()))
      assert.equal("EPIPE", sender:kill("CONT"):get())
      assert_holds_nothing(before)
    end)

    it("is sent whole or not at all when a call fails", function()
      local calls = probes.each_call({ action = "fail_onward" }, function(probe)
        local channel = new_channel(1, place)
        local ok, sent = probe:pcall(send, channel, text, place)
        assert.equal(ok and sent and tostring(#text) or "", lengths_in(channel))
      end)
      support.note("%d calls", calls)
    end)

    it("is received whole or not at all when a call fails", function()
      local calls = probes.each_call(function(probe)
        local channel = new_channel(1, place)
        send(channel, text, place)
        local ok, message, problem = probe:pcall(channel.receive, channel)
        assert(ok and message and message[1] == text or probe:fired(), problem)
        assert_among({ "", not (ok and message) and tostring(#text) or nil }, lengths_in(channel))
      end)
      support.note("%d calls", calls)
    end)
  end)
end

describe("blocked processes", function()
  local function blocked(count, method, channel, ...)
    local children, value = {}, ...
    for i = 1, count do
      children[i] = support.fork(function()
        local result, _, code = channel[method](channel, value)
        return result and "done" or code
      end)
    end
    return children
  end

  local function outcomes(children)
    local list = {}
    for i, child in ipairs(children) do
      list[i] = child:get()
    end
    table.sort(list)
    return table.concat(list, " ")
  end

  local DEPTHS = {
    napping = function(child)
      support.wait_state(child.pid, "S")
    end,
    asleep = helpers.wait_asleep,
  }

  for depth, wait_until_blocked in pairs(DEPTHS) do
    it("that are " .. depth .. " get a message that a killed sender had published", function()
      probes.each_step(function(probe)
        local channel = shstore.channel(1)
        local receivers = blocked(1, "receive", channel)
        wait_until_blocked(receivers[1])
        probe:run(function()
          channel:send(1)
        end)
        support.wait_until(function()
          return #channel == 0
        end, "the receiver to notice the message")
        channel:close()
        assert_among({ "done", "EPIPE" }, outcomes(receivers))
      end)
    end)

    it("that are " .. depth .. " get the room that a killed receiver had made", function()
      probes.each_step(function(probe)
        local channel = shstore.channel(1):send "first"
        local senders = blocked(1, "send", channel, "second")
        wait_until_blocked(senders[1])
        probe:run(function()
          channel:receive()
        end)
        local value = channel:receive()
        assert.equal("second", value == "first" and channel:receive() or value)
        assert.equal("done", outcomes(senders))
      end)
    end)

    it("that are " .. depth .. " agree on whether a killed closer closed the channel", function()
      probes.each_step(function(probe)
        local channel = shstore.channel(1):send "first"
        local senders = blocked(2, "send", channel, "more")
        wait_until_blocked(unpack(senders))
        probe:run(function()
          channel:close()
        end)
        channel:receive()
        if channel:receive() then
          assert.equal("more", channel:receive())
          assert.equal("done done", outcomes(senders))
        else
          assert.equal("EPIPE EPIPE", outcomes(senders))
        end
      end)
    end)
  end

  it("are not hindered by a receiver killed as it lay down", function()
    local channel = shstore.channel(1)
    local probe = probes.new("kill", 1, "event.flagged")
    probe:run(function()
      channel:receive()
    end)
    local receivers = blocked(1, "receive", channel)
    channel:send(1)
    assert.equal("done", outcomes(receivers))
  end)

  it("time out behind a sender that is stopped with the lock", function()
    local channel = shstore.channel(2):send "first"
    local stopped = probes.new("stop", 1, "channel.adopted"):fork(function()
      channel:send "second"
    end)
    support.wait_state(stopped.pid, "T")
    assert.equal("ETIMEDOUT", helpers.code(channel:send("third", 0.01)))
    assert.equal("first", channel:receive(0))
    stopped:kill("CONT"):get()
    assert.same({ "second" }, helpers.drain(channel))
  end)
end)

describe("a failing call", function()
  it("leaves a channel as it was when it cannot move to a name", function()
    local calls = probes.each_call(function(probe)
      local channel = shstore.channel(2)
      send(channel, "0")
      send(channel, LARGE)
      local ok, handle = probe:pcall(channel.share, channel, "name")
      assert(ok and handle or probe:fired())
      assert.equal("1 " .. #LARGE, lengths_in(channel))
    end)
    support.note("%d calls", calls)
  end)

  for method, place in pairs(helpers.PLACES) do
    it("makes a " .. method .. " constructor say why, and leak nothing", function()
      local calls = probes.each_call({ action = "fail_onward" }, function(probe)
        local ok, problem = probe:pcall(function()
          assert(shstore.channel(1, place))
          assert(shstore.mutex(place))
          assert(shstore.condition(place))
          assert(shstore.strings({ "a", LARGE }, place))
        end)
        assert(ok or problem:find "cannot" or problem:find "memory", problem)
      end)
      support.note("%d calls", calls)
    end)
  end
end)
