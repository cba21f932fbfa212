local ffi = require "ffi"
local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"

local cuda, MiB = shstore.cuda, gpu.MiB

local function registrations()
  return gpu.calls "cudaHostRegister", gpu.calls "cudaHostUnregister"
end

local function round_trip(host, value)
  local device = host:fill(value):to "cuda"
  assert.equal(value, host:fill(0):copy(device)[#host])
  device:release()
end

describe("pinning a storage", function()
  it(
    "works for every kind of host memory, as often as it is asked",
    gpu.case(function()
      for _, storage in ipairs {
        shstore.new("uint8", 100),
        shstore.new("uint8", MiB + 1),
        shstore.new("uint8", 100, { shared = false }),
        shstore.new("uint8", 100, { shared = "fd" }),
        shstore.new("uint8", 100, { shared = "name" }),
        shstore.wrap("uint8", ffi.new "char[100]", 100),
      } do
        local view = storage:slice(2, 50)
        assert.is_false(storage:is_pinned())
        assert(rawequal(view, view:pin():pin()))
        assert.is_true(storage:is_pinned())
        round_trip(storage, 7)
      end
      assert.is_true(shstore.new("uint8", 0, { shared = false }):pin():is_pinned())
      gpu.refuses(function()
        gpu.new("uint8", 1):pin()
      end, "only host memory")
    end)
  )

  it(
    "leaves a neighbour on the same page usable, pinned or not",
    gpu.case(function()
      local bytes = ffi.new "char[300]"
      local parts = {}
      for i = 1, 3 do
        parts[i] = shstore.wrap("uint8", bytes + (i - 1) * 100, 100, bytes)
      end
      parts[1]:pin()
      parts[3]:pin()
      for value, part in ipairs(parts) do
        round_trip(part, value)
      end
    end)
  )

  it(
    "locks a read-only mapping as read-only",
    gpu.case({ double = true }, function()
      local path = support.write_file(os.tmpname(), "\1\2")
      assert.same({ 1, 2 }, shstore.map("uint8", path):pin():to("cuda"):totable())
      os.remove(path)
    end)
  )

  it(
    "accepts memory that the program has locked, and leaves it locked",
    gpu.case(function()
      local bytes = ffi.new "char[100]"
      assert.equal(0, gpu.runtime().cudaHostRegister(bytes, 100, 0))
      shstore.wrap("uint8", bytes, 100):pin():release()
      assert.equal(0, gpu.runtime().cudaHostUnregister(bytes))
    end)
  )

  it(
    "ends when the memory moves",
    gpu.case(function()
      for _, method in ipairs { false, "heap" } do
        local storage = shstore.new("uint8", MiB, { shared = method }):pin()
        storage:share "fd"
        assert.is_false(storage:is_pinned())
        round_trip(storage:pin(), 3)
      end
    end)
  )

  it(
    "lets a copy that is queued from it finish before its bytes are reused",
    gpu.case(function()
      for _, method in ipairs { false, "heap" } do
        local host, device = shstore.new("uint8", MiB, { shared = method }), gpu.new("uint8", MiB)
        local to, from = device:data(), host:pin():fill(1):data()
        assert.equal(
          0,
          gpu.runtime().cudaMemcpyAsync(to, from, MiB, gpu.ANY_DIRECTION, gpu.stream())
        )
        host:release()
        shstore.new("uint8", MiB, { shared = method }):fill(2)
        assert.equal(1, device[MiB])
      end
    end)
  )
end)

describe("asking for a storage's contents in pinned memory", function()
  local pinned = require "shstore.cuda.pinned"

  it(
    "gives the storage itself where it can be locked",
    gpu.case(function()
      local storage = shstore.new("uint8", 100)
      assert(rawequal(storage, pinned(storage)))
      assert.is_true(storage:is_pinned())
    end)
  )

  it(
    "gives a copy of part of a file mapping, and leaves the file unlocked",
    gpu.case(function()
      local path = support.write_file(os.tmpname(), "\1\2\3\4\5\6")
      local file = shstore.map("uint8", path):reshape { 3, 2 }
      os.remove(path)
      local copy = pinned(file:slice(2, 2))
      assert.same({ true, false }, { copy:is_pinned(), file:is_pinned() })
      assert.same({ { 2, 2 }, "\3\4\5\6" }, { copy:shape(), copy:bytes() })
    end)
  )

  it(
    "gives a copy of memory that the driver refuses to lock",
    gpu.case({ double = true }, function()
      local storage = shstore.from("uint8", { 1, 2 }, { shared = false })
      gpu.runtime().double_fail("cudaHostRegister", 0, 801)
      local copy = pinned(storage)
      assert.same({ true, false, "\1\2" }, { copy:is_pinned(), storage:is_pinned(), copy:bytes() })
    end)
  )
end)

describe("a heap block that was pinned", function()
  it(
    "is registered once however often it is recycled, whichever process allocates it",
    gpu.case({ double = true }, function()
      local sizes = { 100, 40000, 3 * MiB + 8 }
      local peer = gpu.peer(function(link)
        while link:receive() do
          local batch = {}
          for i, size in ipairs(sizes) do
            batch[i] = shstore.new("uint8", size)
          end
          local message = shstore.encode(batch)
          for _, storage in ipairs(batch) do
            storage:release()
          end
          link:send(message)
        end
      end)
      for turn = 1, 50 do
        for _, storage in ipairs(assert(shstore.decode(peer:ask(true)))) do
          round_trip(storage:pin(), turn)
          storage:release()
        end
        shstore.new("uint8", turn * 100000):release()
      end
      peer:send(false)
      peer.child:get()
      assert.same({ #sizes, 0 }, { registrations() })
    end)
  )

  it(
    "is free in every other way: stale to its handle, counted as cached, and zeroed for reuse",
    gpu.case(function()
      local before = shstore.stats().live_bytes
      local old = shstore.new("uint8", MiB):fill(1):pin()
      local handle, weak, address = old:share(), old:weak(), gpu.address(old)
      old:release()
      assert.same({ true, before }, { weak:expired(), shstore.stats().live_bytes })
      local new = shstore.new("uint8", MiB)
      assert.equal("ESTALE", select(3, shstore.open(handle)))
      assert.same({ address, 0 }, { gpu.address(new), new:to("cuda")[MiB] })
    end)
  )

  it(
    "keeps its pages when another process trims, and gives them up when this one does",
    gpu.case({ double = true }, function()
      local peer = gpu.peer(function(link)
        link:receive()
        shstore.trim()
      end)
      shstore.new("uint8", 4 * MiB):pin():release()
      shstore.new("uint8", 16384):pin():release()
      peer:send "trim"
      peer.child:get()
      assert(shstore.stats().cached_bytes >= 4 * MiB)
      shstore.trim()
      assert.same({ 2, 2 }, { registrations() })
      assert(shstore.stats().cached_bytes < MiB)
    end)
  )

  it(
    "comes back to the heap when the process that pinned it is killed",
    gpu.case({ untidy = true }, function()
      local peer = gpu.peer(function(link)
        shstore.new("uint8", 4 * MiB):pin():release()
        link:ask "pinned"
      end)
      peer:receive()
      peer.child:kill():wait()
      shstore.trim()
      assert(shstore.stats().cached_bytes < MiB)
    end)
  )

  it(
    "can be pinned by two processes, and keeps its pages until both have let go",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        assert(shstore.open(link:receive())):pin():release()
        link:ask "pinned"
        shstore.trim()
      end)
      local storage = shstore.new("uint8", 4 * MiB):pin()
      peer:ask(storage:share())
      storage:release()
      shstore.trim()
      assert(shstore.stats().cached_bytes >= 4 * MiB)
      peer:send "trim"
      peer.child:get()
      assert(shstore.stats().cached_bytes < MiB)
    end)
  )

  it(
    "is one of only so many, and more than that can still be pinned",
    gpu.case({ double = true }, function()
      local live = {}
      for i = 1, 300 do
        live[i] = shstore.new("uint8", 64):pin()
      end
      for i, storage in ipairs(live) do
        round_trip(storage, i % 256)
        storage:release()
      end
      for i = 1, 300 do
        shstore.new("uint8", 70000 + 8192 * i, { zero = false }):pin():release()
      end
      cuda.synchronize()
      local registered, unregistered = registrations()
      assert.same({ 600, 128 }, { registered, registered - unregistered })
    end)
  )

  it("gives way when the heap is full, and never idles in more than a quarter of it", function()
    local script = [[
      local gpu, shstore = require "spec.cuda.gpu", require "shstore"
      for size = 1, 6 do
        shstore.new("uint8", size * gpu.MiB):pin():release()
      end
      print(gpu.calls "cudaHostUnregister", #shstore.new("uint8", 60 * gpu.MiB) / gpu.MiB)]]
    local env = gpu.environment { double = true, env = { SHSTORE_HEAP_LIMIT = 64 * MiB } }
    assert.equal("3\t60\n", support.start(script, { env = env }):get())
  end)
end)
