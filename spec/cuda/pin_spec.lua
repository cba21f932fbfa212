local ffi = require "ffi"
local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"

local cuda, MiB = shstore.cuda, gpu.MiB

local ALREADY_REGISTERED = 712
local PINS_FILES = { double = true, env = { DOUBLE_PINS_FILES = 1 } }

local function registrations()
  return gpu.calls "cudaHostRegister", gpu.calls "cudaHostUnregister"
end

local function round_trip(host, value)
  local device = host:fill(value):to "cuda"
  assert.equal(value, host:fill(0):copy(device)[#host])
  device:release()
end

--- Whether the runtime has all of a storage in one registration, as the program's own copies need.
local function is_locked(storage)
  local runtime, device = gpu.runtime(), gpu.new("uint8", #storage)
  local registered = runtime.cudaHostRegister(storage:data(), 1, 0)
  if registered == 0 then
    runtime.cudaHostUnregister(storage:data())
  end
  local copied = runtime.cudaMemcpy(device:data(), storage:data(), #storage, gpu.ANY_DIRECTION)
  runtime.cudaGetLastError()
  device:release()
  return registered == ALREADY_REGISTERED and copied == 0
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
    "says what to do about a mapped file that the driver cannot lock",
    gpu.case({ double = true }, function()
      for _, mode in ipairs { "read", "shared" } do
        local mapping = shstore.map("uint8", gpu.file "\1\2", { mode = mode })
        gpu.refuses(function()
          mapping:pin()
        end, "cannot page-lock", "pin a clone")
        assert.same({ false, { 1, 2 } }, { mapping:is_pinned(), mapping:to("cuda"):totable() })
        assert.is_true(mapping:clone():pin():is_pinned())
        mapping:release()
      end
    end)
  )

  it(
    "lets a file be copied, either way, when a read-only mapping of part of it is locked",
    gpu.case(PINS_FILES, function()
      local path = gpu.file "\1\2\3\4"
      local part = shstore.map("uint8", path, { offset = 1, count = 2 }):pin()
      assert.same({ 1, 2, 3, 4 }, shstore.map("uint8", path):to("cuda"):totable())
      local whole = shstore.map("uint8", path, { mode = "shared" })
      round_trip(whole, 7)
      round_trip(whole:slice(2, 2), 8)
      round_trip(whole:pin(), 9)
      assert.is_true(is_locked(whole))
      assert.same({ 9, 9 }, part:to("cuda"):totable())
    end)
  )

  it(
    "locks all of each memory and no more, in whatever order overlapping ones come and go",
    gpu.case({ double = true }, function()
      local bytes, parts, seed = ffi.new "char[16]", {}, 1
      local function draw(most)
        seed = seed * 48271 % 2147483647
        return seed % most + 1
      end
      local whole = shstore.wrap("uint8", bytes, 16, bytes)
      for turn = 1, 300 do
        local slot, first = draw(4), draw(16)
        if parts[slot] then
          parts[slot].storage:release()
          parts[slot] = nil
        else
          local count = draw(math.min(8, 17 - first))
          local storage = shstore.wrap("uint8", bytes + first - 1, count, bytes):pin()
          parts[slot] = { storage = storage, first = first, last = first + count - 1 }
        end
        local is_covered = {}
        for _, part in pairs(parts) do
          assert.is_true(is_locked(part.storage))
          for i = part.first, part.last do
            is_covered[i] = true
          end
        end
        local probed = draw(16)
        assert.equal(is_covered[probed] == true, is_locked(whole:slice(probed, 1)))
        round_trip(whole, turn % 256)
      end
    end)
  )

  it(
    "works for a wrap of part of a storage, before or after the storage itself",
    gpu.case(function()
      for _, method in ipairs { false, "heap" } do
        local whole = shstore.new("uint8", 1000, { shared = method })
        local part = shstore.wrap("uint8", whole:data() + 100, 100, whole):pin()
        round_trip(whole, 1)
        assert.is_true(is_locked(whole:pin()))
        part:release()
        shstore.wrap("uint8", whole:data() + 500, 100, whole):pin():release()
        assert.is_true(is_locked(whole))
        round_trip(whole, 2)
      end
    end)
  )

  it(
    "keeps the part locked when the driver refuses the whole",
    gpu.case({ double = true }, function()
      local whole = shstore.new("uint8", 1000, { shared = false })
      local part = shstore.wrap("uint8", whole:data() + 100, 100, whole):pin()
      gpu.runtime().double_fail("cudaHostRegister", 0, 801)
      gpu.refuses(function()
        whole:pin()
      end, "cudaErrorNotSupported")
      assert.same({ false, true }, { whole:is_pinned(), is_locked(part) })
    end)
  )

  it(
    "refuses memory that the program has locked only in part, and still copies it",
    gpu.case(function()
      local bytes = ffi.new "char[100]"
      local storage = shstore.wrap("uint8", bytes, 100)
      for _, offset in ipairs { 0, 25, 50 } do
        assert.equal(0, gpu.runtime().cudaHostRegister(bytes + offset, 50, 0))
        gpu.refuses(function()
          storage:pin()
        end, "cudaErrorHostMemoryAlreadyRegistered", "only part of it")
        assert.is_false(storage:is_pinned())
        round_trip(storage, offset + 1)
        assert.equal(0, gpu.runtime().cudaHostUnregister(bytes + offset))
      end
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
      local file = shstore.map("uint8", gpu.file "\1\2\3\4\5\6"):reshape { 3, 2 }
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
