--- Lanes: a thread with a Lua state of its own, and lindas between them. An array travels as a
--- string, since that is the only block of bytes that a linda carries.
local serve = require "bench.peers.serve"

local lanes = serve.require("lanes").configure { with_timers = false, nb_keepers = 2 }

local function work(requests, replies)
  local ffi = require "ffi"
  local scratch
  while true do
    local _, bytes = requests:receive "request"
    if not bytes then
      return
    elseif bytes == 0 then
      replies:send("reply", true)
    else
      scratch = scratch or ffi.new("uint8_t[?]", bytes)
      ffi.fill(scratch, bytes, 7)
      replies:send("reply", ffi.string(scratch, bytes))
    end
  end
end

local function over(make_lindas)
  return function(bytes)
    local requests, replies = make_lindas()
    local lane = lanes.gen("*", work)(requests, replies)
    local function call()
      requests:send("request", bytes or 0)
      return (select(2, replies:receive "reply"))
    end
    assert(call() == (not bytes or ("\7"):rep(bytes)), "wrong result")
    return {
      step = bytes and function()
        assert(call():byte(bytes) == 7)
      end or call,
      close = function()
        requests:send("request", false)
        lane:join()
      end,
    }
  end
end

local configurations = {
  ["one linda"] = over(function()
    local linda = lanes.linda()
    return linda, linda
  end),
  ["a linda and a keeper each way"] = over(function()
    return lanes.linda("requests", 0), lanes.linda("replies", 1)
  end),
}

serve.forever(lanes.ABOUT.version, { empty = configurations, ["return"] = configurations })
