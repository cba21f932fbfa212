local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"

local cuda = shstore.cuda

describe("device storages on a channel", function()
  it(
    "pass through a capacity of 1 to a receiver that drops them all",
    gpu.case(function()
      local channel = shstore.channel(1)
      local receiver = gpu.peer(function()
        local count = 0
        while channel:receive() do
          count = count + 1
        end
        return count
      end)
      for _ = 1, 1000 do
        assert(channel:send(gpu.new("float32", 1000)))
      end
      channel:close()
      assert.equal(1000, receiver.child:get())
    end)
  )

  it(
    "sum correctly after 100,000 pass through a process that clones them",
    gpu.case({ seconds = 300 }, function()
      local COUNT, first, second = 100000, shstore.channel(), shstore.channel()
      local middle = gpu.peer(function(link)
        for _ = 1, COUNT do
          local storage = assert(first:receive(30))
          assert(second:send(storage:clone(), 30))
        end
        link:receive()
        gpu.assert_clean()
      end)
      local last = gpu.peer(function()
        local sum = 0
        for _ = 1, COUNT do
          sum = sum + assert(second:receive(30))[1]
        end
        return sum
      end)
      for i = 1, COUNT do
        assert(first:send(gpu.from("int32", { i }), 30))
      end
      assert.equal(COUNT * (COUNT + 1) / 2, last.child:get())
      middle:send "finish"
      middle.child:get()
    end)
  )

  it(
    "come back to the sender when a channel that nobody read is released",
    gpu.case(function()
      local channel, storage = shstore.channel(), gpu.new("uint8", 1)
      assert(channel:send(storage))
      storage:release()
      assert.equal(512, cuda.stats().lent_bytes)
      channel:release()
      assert.equal(0, cuda.stats().lent_bytes)
    end)
  )
end)

describe("a pool", function()
  local function fill_and_double(storage, value)
    storage:fill(value)
    return storage:clone():fill(2 * value)
  end

  local function exchanges_storages(pool)
    local storage = gpu.new("int32", 3)
    local doubled = pool:call(fill_and_double, storage, 4)
    assert.same({ { 4, 4, 4 }, { 8, 8, 8 } }, { storage:totable(), doubled:totable() })
    assert.equal("cuda:0", doubled:device())
    pool:close()
    gpu.refuses(function()
      doubled:totable()
    end, "must outlive")
  end

  it(
    "that is spawned takes and returns device storages",
    gpu.case(function()
      assert(cuda.available())
      exchanges_storages(shstore.pool { workers = 1, start = "spawn" })
    end)
  )

  it(
    "that was forked before CUDA was used does too",
    gpu.case(function()
      exchanges_storages(shstore.pool { workers = 1 })
    end)
  )

  it(
    "that is forked after CUDA was used runs host jobs, and advises spawning for the others",
    gpu.case(function()
      local storage = gpu.from("int32", { 1 })
      local pool = shstore.pool { workers = 1 }
      for _, job in ipairs {
        function()
          return storage[1]
        end,
        function()
          return shstore.new("int32", 1, { device = "cuda" })
        end,
      } do
        gpu.refuses(function()
          pool:call(job)
        end, "cudaErrorInitializationError", 'start = "spawn"')
      end
      assert.same({ 6 }, pool:call(fill_and_double, shstore.new("int32", 1), 3):totable())
      storage:release()
      assert.equal(0, cuda.stats().lent_bytes)
      pool:close()
    end)
  )
end)
