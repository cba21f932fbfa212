--- Torch7's threads package, with tensors shared or copied by its serializer.
--- Under `luajit -l shstore.compat`, the same programs run on shstore.
local serve = require "bench.peers.serve"
local support = require "spec.support"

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

--- The CPU time of this process and its descendants, with all their threads.
local function cpu_seconds()
  local pids, nanoseconds = support.descendants(), 0
  pids[#pids + 1] = support.pid()
  for _, pid in ipairs(pids) do
    for _, thread in ipairs(support.list_directory(("/proc/%d/task"):format(pid))) do
      local times = support.read_file(("/proc/%d/task/%s/schedstat"):format(pid, thread))
      nanoseconds = nanoseconds + tonumber((times or "0"):match "%d+")
    end
  end
  return nanoseconds / 1e9
end

-- Torch7's loaders collect in every job, since nothing else frees a sample's tensors in time.
local function load_batch(number)
  local torch = require "torch"
  local batch = torch.FloatTensor(128, 3, 32, 32)
  for row = 1, 128 do
    batch[row]:copy(torch.ByteTensor(3, 32, 32):fill(number % 256)):div(255)
  end
  collectgarbage()
  return batch, number
end

--- An epoch beside so many megabytes of Lua tables. It spans several collections of those.
local function collecting(megabytes)
  local records = {}
  while collectgarbage "count" < megabytes * 1024 do
    records[#records + 1] = { path = "train/" .. #records .. ".jpg", label = #records % 1000 }
  end
  threads.Threads.serialization "threads.sharedserialize"
  local pool = threads.Threads(2, function()
    require("torch").setnumthreads(1)
  end)
  local function check(batch, number)
    assert(math.abs(batch[128][3][32][32] * 255 - number % 256) < 0.01, "wrong result")
  end
  return {
    clock = cpu_seconds,
    step = function()
      for number = 1, 1200 do
        pool:addjob(load_batch, check, records[number].label)
      end
      pool:synchronize()
    end,
    close = function()
      pool:terminate()
    end,
  }
end

local configurations = {
  sharedserialize = over "threads.sharedserialize",
  serialize = over "threads.serialize",
}

-- It has had no numbered release.
serve.forever("scm-1", {
  empty = configurations,
  ["return"] = configurations,
  collecting = { sharedserialize = collecting },
})
