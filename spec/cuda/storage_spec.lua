local ffi = require "ffi"
local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"

local TYPES = require("spec.storage.helpers").TYPES

local function counting(element_type, count)
  local storage = shstore.new(element_type, count)
  for i = 1, count do
    storage[i] = i
  end
  return storage
end

describe("a device storage", function()
  it(
    "starts zeroed, even in reused memory, and describes itself",
    gpu.case(function()
      gpu.new("float32", { 2, 3 }):fill(7):release()
      local storage = gpu.new("float32", { 2, 3 })
      assert.same({ 0, 0, 0, 0, 0, 0 }, storage:totable())
      assert.same({ 2, 3 }, storage:shape())
      assert.same(
        { "cuda:0", true, "cuda" },
        { storage:device(), storage:is_shared(), storage:sharing() }
      )
      assert.matches("cuda:0", tostring(storage))
      assert.equal(0, gpu.address(storage) % 256)
    end)
  )

  it(
    "is made from tables, bytes and other storages",
    gpu.case(function()
      local on_device = { device = "cuda" }
      local made = gpu.from("int16", { { 1, 2 }, { 3, 4 } })
      for _, storage in ipairs {
        made,
        made:clone(),
        made:to "cuda",
        made:to("cpu"):to "cuda:0",
        made:to("cpu"):clone(on_device),
        shstore.from_buffer("int16", "\0\1\0\2\0\3\0\4", { order = "big", device = "cuda" }),
        shstore.from_buffer("int16", made, on_device),
      } do
        assert.equal("cuda:0", storage:device())
        assert.same({ 1, 2, 3, 4 }, storage:totable())
      end
      assert.not_equal(made, made:to "cuda")
      assert.same({ "cpu", { 2, 2 } }, { made:to("cpu"):device(), made:to("cpu"):shape() })
      assert.same({ "cuda:0", { 0, 0 } }, { made:new(2):device(), made:new(2):totable() })
      assert.same({ 1, 2, 3, 4 }, shstore.from_buffer("int16", made):totable())
      for _, method in ipairs { false, "heap", "fd", "name" } do
        assert.equal(made:bytes(), made:clone({ shared = method }):bytes())
      end
    end)
  )

  it(
    "reads, writes and fills every type as the host does",
    gpu.case(function()
      for _, element_type in ipairs(TYPES) do
        for _, count in ipairs { 0, 1, 3, 70001 } do
          local device, host =
            gpu.new(element_type, count + 2), shstore.new(element_type, count + 2)
          for _, value in ipairs { 101, 0, element_type:find "^u" and 1 or -1 } do
            for _, storage in ipairs { device, host } do
              storage[1], storage[count + 2] = 1, 2
              storage:slice(2, count):fill(value)
            end
            assert(device:bytes() == host:bytes(), element_type)
            assert.equal(host[2], device[2])
          end
        end
      end
      local huge = ffi.new("uint64_t", 2 ^ 63) + 1
      assert.equal(huge, gpu.new("uint64", 2):fill(huge)[2])
    end)
  )

  it(
    "has views that share its memory and keep it alive",
    gpu.case(function()
      local storage = gpu.from("uint8", { { 1, 2, 3, 4 }, { 5, 6, 7, 8 } })
      local row, words, fixed = storage:row(2), storage:reinterpret "uint32", storage:readonly()
      local weak = storage:weak()
      assert.equal(4, gpu.address(row) - gpu.address(storage))
      storage:release()
      row:fill(1)
      assert.same({ 0x04030201, 0x01010101 }, words:totable())
      gpu.refuses(function()
        fixed:fill(0)
      end, "read-only")
      assert.is_false(weak:expired())
      for _, view in ipairs { row, words, fixed } do
        view:release()
      end
      assert.is_true(weak:expired())
    end)
  )

  it(
    "copies and converts in every direction",
    gpu.case({ devices = 2 }, function()
      local places = { "cpu", "cuda:0", "cuda:1" }
      for _, from in ipairs(places) do
        for _, to in ipairs(places) do
          local source = gpu.from("float32", { 1.5, -2.5, 300 }, from)
          assert.same({ 1.5, -2.5, 300 }, gpu.new("float32", 3, to):copy(source):totable())
          assert.same({ 1, 0, 255 }, gpu.new("uint8", 3, to):copy(source):totable())
          assert.equal(to, source:to(to):device())
        end
      end
    end)
  )

  it(
    "converts between a device and the host, and within one device",
    gpu.case(function()
      local host = counting("int32", 50000)
      local wide = gpu.new("float64", #host):copy(host)
      local narrow = gpu.new("float32", #host):copy(wide)
      assert(shstore.new("int32", #host):copy(narrow):bytes() == host:bytes())
    end)
  )

  it(
    "copies safely between overlapping views, however long",
    gpu.case(function()
      for _, count in ipairs { 10, 5 * gpu.MiB } do
        local host = counting("int32", count)
        local device = host:to "cuda"
        for _, firsts in ipairs { { 1, 4 }, { 3, 1 }, { 2, 2 } } do
          for _, storage in ipairs { host, device } do
            storage:slice(firsts[1], count - 3):copy(storage:slice(firsts[2], count - 3))
          end
          assert(device:bytes() == host:bytes())
        end
      end
    end)
  )

  it(
    "resizes on its device, and its earlier views keep the old memory",
    gpu.case(function()
      local storage = gpu.from("int32", { 1, 2, 3 })
      local view = storage:slice()
      assert.same({ 1, 2, 3, 0, 0 }, storage:resize(5):totable())
      assert.same({ 9, 9 }, storage:resize(2):fill(9):totable())
      assert.same({ "cuda:0", { 1, 2, 3 } }, { storage:device(), view:totable() })
    end)
  )

  it(
    "is written to files and read from them",
    gpu.case(function()
      local host, path = counting("float32", 300000):reshape { 1000, 300 }, os.tmpname()
      local device = host:to "cuda"
      for writer, reader in pairs {
        write = function(options)
          return shstore.read("float32", path, options)
        end,
        save = function(options)
          return shstore.load(path, options)
        end,
      } do
        assert(host[writer](host, path))
        local expected = support.read_file(path)
        assert(device[writer](device, path))
        assert(support.read_file(path) == expected)
        local back = assert(reader { device = "cuda" })
        assert.equal("cuda:0", back:device())
        assert(back:bytes() == host:bytes())
      end
      os.remove(path)
    end)
  )

  it(
    "refuses what needs the host to touch it",
    gpu.case(function()
      local device, host = gpu.new("int32", 2), shstore.new("int32", 2)
      for _, call in ipairs {
        { device.atomic_add, device, 1, 1 },
        { device.atomic_load, device, 1 },
        { device.atomic_store, device, 1, 1 },
        { device.atomic_cas, device, 1, 0, 1 },
        { device.wait, device, 1, 0, 0 },
        { device.notify, device, 1 },
        { device.gather, device, host, { 1, 2 } },
        { device.gather, host, device, { 1, 2 } },
        { device.gather, host, host, device },
        { device.copy, device, host, 2 },
        { device.copy, host, device, 1, 1 },
        { device.share, device, "heap" },
        { device.share, device, "name" },
      } do
        gpu.refuses(function()
          call[1](unpack(call, 2))
        end, "device")
      end
      assert.is_false(pcall(device.fd, device))
      assert.is_false(pcall(host.share, host, "cuda"))
      assert.same({ 0, 0 }, device:totable())
    end)
  )

  it(
    "gives its device pointer, and orders its methods with the work queued through that",
    gpu.case(function()
      local storage, byte = gpu.new("uint8", 4), ffi.new "uint8_t[1]"
      gpu.queue_fill(storage, 3)
      assert.equal(3, storage[4])
      gpu.queue_fill(storage, 4)
      storage:fill(5)
      assert.equal(0, gpu.runtime().cudaDeviceSynchronize())
      assert.equal(0, gpu.runtime().cudaMemcpy(byte, storage:data() + 3, 1, gpu.ANY_DIRECTION))
      assert.equal(5, byte[0])
    end)
  )

  it(
    "has finished a write when the call returns, for any stream that follows",
    gpu.case(function()
      local host, stream = shstore.new("uint8", 4), gpu.stream()
      local function seen(storage)
        local runtime = gpu.runtime()
        assert.equal(0, runtime.cudaMemcpyAsync(host:data(), storage:data(), 4, 4, stream))
        assert.equal(0, runtime.cudaStreamSynchronize(stream))
        return host:bytes()
      end
      assert.equal("\0\0\0\0", seen(gpu.new("uint8", 4)))
      assert.equal("\1\2\1\2", seen(gpu.new("uint16", 2):fill(0x0201)))
      assert.equal("\1\2\3\4", seen(gpu.from("uint8", { 1, 2, 3, 4 })))
      assert.equal("\4\3\2\1", seen(gpu.from("uint8", { 4, 3, 2, 1 }):clone()))
    end)
  )
end)
