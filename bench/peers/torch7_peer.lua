--- Torch7's threads package, with tensors shared or copied by its serializer.
local serve = require "bench.peers.serve"

local threads = serve.require "threads"
serve.require "torch"

local function nothing()
  return true
end

local function make_and_fill(bytes)
  return require("torch").ByteTensor(bytes):fill(7)
end

local function over(serializer)
  return function(bytes)
    threads.Threads.serialization(serializer)
    local pool, result = threads.Threads(1), nil
    local function keep(value)
      result = value
    end
    local unswept = 0
    local function step()
      pool:addjob(bytes and make_and_fill or nothing, keep, bytes)
      pool:dojob()
      assert(result == true or result[bytes] == 7)
      -- Lua's collector does not see a tensor's bytes, and would let gigabytes gather.
      unswept = unswept + (bytes or 0)
      if unswept > 2 ^ 26 then
        unswept = collectgarbage()
      end
    end
    step()
    assert(not bytes or result:nElement() == bytes and result:eq(7):all(), "wrong result")
    return {
      step = step,
      close = function()
        pool:terminate()
      end,
    }
  end
end

local configurations = {
  sharedserialize = over "threads.sharedserialize",
  serialize = over "threads.serialize",
}

-- It has had no numbered release.
serve.forever("scm-1", { empty = configurations, ["return"] = configurations })
