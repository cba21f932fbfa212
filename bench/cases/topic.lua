--- A storage published to another process, which publishes one back: for bench/topic.lua and for
--- the comparison with peers. Like a loan of iceoryx's, each storage is new and not zeroed, has a
--- number written to it and read from it, and is released on both sides.
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef [[
  void relay_open(const char *outgoing, const char *incoming, int64_t bytes);
  void relay_close(void);
  void relay_echo(void);
  void relay_round_trips(double first, double last);
]]
local relay = ffi.load(support.build .. "/bench/topic/relay.so")

local NOT_ZEROED = { zero = false }

local cases = {}

cases.SIZES = {
  { name = "4 KiB", bytes = 2 ^ 12 },
  { name = "1 MiB", bytes = 2 ^ 20 },
  { name = "64 MiB", bytes = 2 ^ 26 },
}

--- One process's side: `echo()`, `round_trips(first, last)` and `close()`.
local function side_in_lua(outgoing, incoming, bytes)
  local function publish(number)
    local storage = shstore.new("float64", bytes / 8, NOT_ZEROED)
    storage[1] = number
    outgoing:publish(storage)
    storage:release()
  end
  local function receive()
    local storage = incoming:receive()
    local number = storage[1]
    storage:release()
    return number
  end
  local side = { close = function() end }
  function side.echo()
    repeat
      local number = receive()
      publish(number)
    until number == 0
  end
  function side.round_trips(first, last)
    for number = first, last do
      publish(number)
      assert(receive() == number)
    end
  end
  return side
end

local function side_in_c(outgoing, incoming, bytes)
  relay.relay_open(outgoing:share(), incoming:share(), bytes)
  return {
    echo = relay.relay_echo,
    round_trips = relay.relay_round_trips,
    close = relay.relay_close,
  }
end

--- A comparison may have only one case in C.
---@param language "Lua"|"C"
---@param shared? "name" how the topics are shared
---@return bench.Case
function cases.round_trip(name, language, bytes, shared)
  local make_side = language == "C" and side_in_c or side_in_lua
  local case, there, back, side, child = { name = name }, nil, nil, nil, nil
  function case.setup()
    shstore.new("uint8", 1):release() -- starts the heap that the child will share
    there, back = shstore.topic { shared = shared }, shstore.topic { shared = shared }
    child = support.fork(function()
      make_side(back, there, bytes).echo()
    end)
    side = make_side(there, back, bytes)
    side.round_trips(1, 100) -- the heap gets its pages once, as iceoryx does when it starts
  end
  function case.run(n)
    side.round_trips(1, n)
  end
  function case.teardown()
    side.round_trips(0, 0)
    child:get()
    side.close()
    there:release()
    back:release()
  end
  return case
end

---@param size { name: string, bytes: integer }
---@return bench.Comparison
function cases.of_size(size)
  return {
    name = ("A new storage of %s published, there and back"):format(size.name),
    latency = true,
    cases = {
      cases.round_trip("topic", "Lua", size.bytes),
      cases.round_trip("topic, from C", "C", size.bytes),
      cases.round_trip("named topic", "Lua", size.bytes, "name"),
    },
  }
end

return cases
