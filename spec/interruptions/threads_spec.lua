local Queue = require "shstore.threads.queue"
local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"
local support = require "spec.support"
local threads = require "shstore.threads"

local each_error = interruptions.each_error

local function count(counts, index)
  counts:atomic_add(index, 1)
  return index
end

local function new_pool()
  require("spec.torch7.helpers").use_serializer "threads.sharedserialize"
  local pool = threads.Threads(1)
  support.defer(function()
    pool:synchronize()
    pool:terminate()
  end)
  return pool
end

-- Gives how often each job ran and was called back, and a function that adds one.
local function new_tally(pool)
  local runs, calls = shstore.new("int32", 5), { 0, 0, 0, 0, 0 }
  local function done(index)
    calls[index] = calls[index] + 1
  end
  return runs, calls, function(index)
    return pool:addjob(count, done, runs, index)
  end
end

describe("an error at any moment of Torch7's", function()
  it("addjob adds the job whole or not at all", function()
    local pool = new_pool()
    each_error(function(strike)
      local runs, calls, add = new_tally(pool)
      local ok = strike(add, 1)
      for index = 2, 5 do
        add(index)
      end
      pool:synchronize()
      assert.same({ ok and 1 or calls[1], 1, 1, 1, 1 }, runs:totable())
      assert.same(runs:totable(), calls)
    end)
  end)

  it("dojob costs at most the callback that it was making", function()
    local pool = new_pool()
    each_error(function(strike)
      local runs, calls, add = new_tally(pool)
      add(1)
      local ok = strike(pool.dojob, pool)
      for index = 2, 5 do
        add(index)
      end
      pool:synchronize()
      assert.same({ 1, 1, 1, 1, 1 }, runs:totable())
      assert.same({ ok and 1 or math.min(calls[1], 1), 1, 1, 1, 1 }, calls)
    end)
  end)

  it("terminate leaves a pool that works, or no process", function()
    each_error(function(strike)
      local pool = threads.Threads(1, os.clock)
      strike(pool.terminate, pool)
      pool:synchronize()
      pool:terminate()
      assert.same({}, support.descendants())
    end)
  end)

  it("safe function leaves its mutex unlocked", function()
    local mutex = threads.Mutex()
    local safe = threads.safe(math.abs, mutex)
    each_error(function(strike)
      strike(safe, -1)
      assert(mutex.object:lock(0))
      mutex:unlock()
    end)
  end)

  it("queue:addjob queues the call whole or not at all", function()
    local queue = Queue(2, "threads.serialize")
    each_error(function(strike)
      local ok = strike(queue.addjob, queue, math.abs, -1)
      if ok or queue.isempty == 0 then
        assert.equal(1, queue:dojob())
      end
      assert.equal(1, queue.isempty)
    end)
  end)
end)
