local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"

local cuda, MiB = shstore.cuda, gpu.MiB

local function unfilled(bytes)
  return shstore.new("uint8", bytes, { device = "cuda", zero = false })
end

local function on_a_device_of(bytes, body)
  return gpu.case({ double = true, env = { DOUBLE_MEMORY = bytes } }, body)
end

describe("the device allocator", function()
  it(
    "carves small storages from one block of 2 MiB, and rounds large ones to that",
    gpu.case(function()
      local kept = {}
      for i = 1, 4096 do
        kept[i] = unfilled(i % 512)
      end
      assert.same({ 1, 2 * MiB }, { cuda.stats().blocks, cuda.stats().live_bytes })
      assert.equal(2 * MiB, (select(3, cuda.export(kept[4096]))))
      assert.equal(6 * MiB, (select(3, cuda.export(unfilled(4 * MiB + 1)))))
    end)
  )

  it(
    "reuses memory without asking the runtime for anything",
    gpu.case({ double = true }, function()
      for _ = 1, 1000 do
        unfilled(100):release()
        unfilled(3 * MiB):release()
      end
      assert.same({ 2, 0 }, { gpu.calls "cudaMalloc", gpu.calls "cudaDeviceSynchronize" })
      assert.same({ 0, 6 * MiB }, { cuda.stats().live_bytes, cuda.stats().cached_bytes })
    end)
  )

  it(
    "splits a cached block, and joins it again in whatever order its parts are released",
    gpu.case(function()
      for _, order in ipairs { { 1, 2, 3 }, { 3, 2, 1 }, { 1, 3, 2 }, { 2, 1, 3 } } do
        unfilled(12 * MiB):release()
        local parts = { unfilled(4 * MiB), unfilled(4 * MiB), unfilled(4 * MiB) }
        for _, part in ipairs(order) do
          parts[part]:release()
        end
        assert.equal(1, cuda.stats().blocks)
      end
    end)
  )

  it(
    "empties its cache of every block that is not in use, whatever small storages remain",
    gpu.case(function()
      unfilled(64 * MiB):release()
      local small = gpu.from("int32", { 7 })
      cuda.empty_cache()
      assert.same({ 1, 2 * MiB - 512 }, { cuda.stats().blocks, cuda.stats().cached_bytes })
      assert.equal(7, small[1])
    end)
  )

  it(
    "keeps each device's memory and figures apart",
    gpu.case({ devices = 2 }, function()
      gpu.new("uint8", 512, "cuda:0"):release()
      local other = gpu.new("uint8", 1024, "cuda:1")
      assert.same({ 0, 1024 }, { cuda.stats(0).live_bytes, cuda.stats(other:device()).live_bytes })
      assert.equal(2, cuda.stats().blocks)
    end)
  )

  it(
    "never gives two live storages the same bytes",
    gpu.case(function()
      math.randomseed(6)
      local live = {}
      for turn = 1, 3000 do
        local slot, value = math.random(40), turn % 251
        local old = live[slot]
        if old then
          local storage = old.storage
          assert.same({ old.value, old.value }, { storage[1], storage[#storage] })
          storage:release()
        end
        local bytes = math.floor(2 ^ (math.random() * 22))
        live[slot] = { storage = unfilled(bytes):fill(value), value = value }
        if turn % 7 == 0 then
          live[slot].storage:data()
        elseif turn % 500 == 0 then
          cuda.empty_cache()
        end
      end
    end)
  )

  it(
    "does not reuse or free memory that queued work may still touch",
    gpu.case(function()
      local old = unfilled(2 * MiB)
      gpu.queue_fill(old, 1)
      old:release()
      local new = unfilled(2 * MiB):fill(2)
      cuda.synchronize()
      assert.same({ 2, 1 }, { new[1], cuda.stats().blocks })
      gpu.queue_fill(new, 3)
      new:release()
      cuda.empty_cache()
    end)
  )

  it(
    "frees its cache and tries again before it gives up",
    on_a_device_of(16 * MiB, function()
      unfilled(6 * MiB):release()
      gpu.queue_fill(unfilled(8 * MiB), 1)
      assert.equal(16 * MiB, #unfilled(16 * MiB))
    end)
  )

  it(
    "stays in bounded memory when storages are only dropped",
    on_a_device_of(64 * MiB, function()
      for _ = 1, 200 do
        unfilled(10 * MiB)
      end
    end)
  )

  it(
    "names the size and the device's limit when memory is out, and goes on working",
    gpu.case(function()
      local kept = gpu.from("int32", { 1 })
      local _, total = gpu.free_bytes()
      local size, limit = ("%.0f bytes"):format(2 * total), ("free of %.0f"):format(total)
      gpu.refuses(function()
        unfilled(2 * total)
      end, "cudaErrorMemoryAllocation", size, limit, "cuda:0", "release storages")
      gpu.refuses(function()
        kept:resize(2 ^ 50)
      end, "cudaErrorMemoryAllocation")
      assert.same({ 1 }, kept:clone():totable())
    end)
  )
end)
