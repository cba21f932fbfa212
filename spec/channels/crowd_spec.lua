local helpers = require "spec.channels.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local MOST_MESSAGES = 2 ^ 21
local SENDER, RECEIVER = 1, 2
-- Under wine, starting a process and waking one take far longer.
local SLOWNESS = support.is_windows and 10 or 1
local KILLS = tonumber(os.getenv "SPEC_KILLS") or 150 / SLOWNESS

--- Senders and receivers on one channel, who record the fate of each numbered message.
local function new_crowd(place)
  local crowd = {
    channel = shstore.channel(4, place),
    last = shstore.new("int32", 1),
    sent = shstore.new("int32", MOST_MESSAGES),
    received = shstore.new("int32", MOST_MESSAGES),
  }

  -- They lie in slots, in the arena or in spills, and a third of them have a storage.
  local function text_of(number)
    return (number .. " "):rep(number % 32 == 0 and 90000 or (number % 7) ^ 4)
  end

  local function send_one(number)
    local storage = number % 3 == 0
        and shstore.new("int32", 16, helpers.lasting(place)):fill(number)
      or nil
    local sent, problem, code = crowd.channel:send { number, text_of(number), storage }
    if storage then
      storage:release()
    end
    assert(sent or code == "EPIPE", problem)
    crowd.sent[number] = sent and 1 or 0
    return sent
  end

  local function check(message)
    local number, text, storage = unpack(message)
    assert(crowd.received:atomic_add(number, 1) == 1, "a message came twice")
    assert(text == text_of(number), "a message was torn")
    if number % 3 == 0 then
      assert(storage[1] == number and storage[16] == number, "a storage was reused")
      storage:release()
    end
  end

  crowd[SENDER] = function()
    repeat
      local number = crowd.last:atomic_add(1, 1)
    until number > MOST_MESSAGES or not send_one(number)
  end

  crowd[RECEIVER] = function()
    while true do
      local message, problem, code = crowd.channel:receive()
      if not message then
        return assert(code == "EPIPE", problem)
      end
      check(message)
    end
  end

  function crowd.count_lost()
    local lost = 0
    for number = 1, math.min(crowd.last[1], MOST_MESSAGES) do
      lost = lost + (crowd.sent[number] > crowd.received[number] and 1 or 0)
    end
    return lost
  end

  function crowd.await_progress(count)
    local goal = math.min(crowd.last[1] + count, MOST_MESSAGES)
    support.wait_until(function()
      return crowd.last:atomic_load(1) >= goal
    end, "messages to flow")
  end

  return crowd
end

local function role_of(seat)
  return seat % 2 == 0 and SENDER or RECEIVER
end

local function start(crowd, seats)
  local children = {}
  for seat = 1, seats do
    children[seat] = support.fork(crowd[role_of(seat)])
  end
  return children
end

local function finish(crowd, children)
  crowd.channel:close()
  for _, child in ipairs(children) do
    child:get()
  end
  assert.equal(0, #crowd.channel)
end

for method, place in pairs(helpers.PLACES) do
  describe("many senders and receivers on a " .. method .. " channel", function()
    it("pass each message exactly once, up to a close", function()
      local crowd = new_crowd(place)
      local children = start(crowd, 12)
      crowd.await_progress((method == "heap" and 20000 or 2000) / SLOWNESS)
      finish(crowd, children)
      assert.is_true(crowd.sent:bytes() == crowd.received:bytes())
    end)

    it("go on through random kills, losing at most what a killed receiver had", function()
      local crowd = new_crowd(place)
      local children, killed_receivers = start(crowd, 6), 0
      for _ = 1, KILLS do
        support.allow_seconds(60)
        posix.C.usleep(math.random(0, 1000))
        local seat = math.random(#children)
        local outcome = children[seat]:kill():wait()
        assert.is_nil(outcome.error)
        killed_receivers = killed_receivers + (role_of(seat) == RECEIVER and 1 or 0)
        crowd.await_progress(10)
        children[seat] = support.fork(crowd[role_of(seat)])
      end
      finish(crowd, children)
      assert.is_true(crowd.count_lost() <= killed_receivers)
    end)
  end)
end
