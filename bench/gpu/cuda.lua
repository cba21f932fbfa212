--- Device storages beside the runtime's own calls and PyTorch's. Run it with `make bench-gpu`.
--- An argument gives the size of the large storages, in MiB.
local bench = require "bench.support"
local ffi = require "ffi"
local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"

local MiB = gpu.MiB
local BYTES = (tonumber(arg[1]) or 64) * MiB

local function succeed(status)
  assert(status == 0, "a call to the CUDA runtime failed")
end

-- Turns a piece of work into a function that does it n times and returns the seconds.
local function timed(work)
  return function(n, argument)
    local started = bench.now()
    for _ = 1, n do
      work(argument)
    end
    return bench.now() - started
  end
end

local function open_on_request(link)
  local runtime, pointer = gpu.runtime(), ffi.new "void *[1]"
  local raw_handle = ffi.new "spec_cuda_handle"
  local openers = {
    shstore = timed(function(handle)
      assert(shstore.open(handle)):release()
    end),
    cudart = timed(function(handle)
      ffi.copy(raw_handle, handle, 64)
      succeed(runtime.cudaIpcOpenMemHandle(pointer, raw_handle, 1))
      succeed(runtime.cudaIpcCloseMemHandle(pointer[0]))
    end),
  }
  local request = link:receive()
  while request do
    local neighbour = request.neighbour and assert(shstore.open(request.neighbour))
    local seconds = openers[request.with](request.n, request.handle)
    if neighbour then
      neighbour:release()
    end
    request = link:ask(seconds)
  end
end

local function start_pytorch()
  local python = os.getenv "SHSTORE_PYTHON" or "python3"
  if support.run({ python, "-c", "import torch; assert torch.cuda.is_available()" }).ok then
    return support.start { python, support.root .. "/bench/gpu/pytorch_peer.py" }
  end
  bench.skip("PyTorch", python .. " has no PyTorch with CUDA; set SHSTORE_PYTHON")
end

-- Both start before this process uses CUDA.
local importer, pytorch = gpu.peer(open_on_request), start_pytorch()
local runtime, pointer = gpu.runtime(), ffi.new "void *[1]"

local function case(name, work)
  return { name = name, run = timed(work) }
end

-- Each of `peers` is a case's name, its work in pytorch_peer.py, and the bytes.
local function compare(comparison, peers)
  for _, peer in ipairs(pytorch and peers or {}) do
    table.insert(comparison.cases, {
      name = peer[1],
      run = function(n)
        return tonumber(pytorch:write(("%s %d %d\n"):format(peer[2], n, peer[3])):read_line(600))
      end,
    })
  end
  bench.compare(comparison)
end

for _, bytes in ipairs { 4096, BYTES } do
  local options = { device = "cuda", zero = false }
  compare({
    name = ("allocate and free %d KiB on the device"):format(bytes / 1024),
    cases = {
      case("shstore", function()
        shstore.new("uint8", bytes, options):release()
      end),
      case("cudart", function()
        succeed(runtime.cudaMalloc(pointer, bytes))
        succeed(runtime.cudaFree(pointer[0]))
      end),
    },
  }, { { "PyTorch", "allocate", bytes } })
end

local storage, small, neighbour = gpu.new("uint8", BYTES), gpu.new("uint8", 1), gpu.new("uint8", 1)
local raw_handle = ffi.new "spec_cuda_handle"
succeed(runtime.cudaMalloc(pointer, BYTES))
local raw_block = pointer[0]
succeed(runtime.cudaIpcGetMemHandle(raw_handle, raw_block))

compare({
  name = "share a device storage",
  cases = {
    case("shstore", function()
      storage:share()
    end),
    case("cudart", function()
      succeed(runtime.cudaIpcGetMemHandle(raw_handle, raw_block))
    end),
  },
}, { { "PyTorch", "share", BYTES } })

local function opening(name, request)
  return {
    name = name,
    run = function(n)
      request.n = n
      return importer:ask(request)
    end,
  }
end

compare({
  name = "open and close it in another process",
  cases = {
    opening("shstore", { with = "shstore", handle = storage:share() }),
    opening(
      "shstore, block open",
      { with = "shstore", handle = small:share(), neighbour = neighbour:share() }
    ),
    opening("cudart", { with = "cudart", handle = ffi.string(raw_handle, 64) }),
  },
}, { { "PyTorch", "open", BYTES } })

local pageable, pinned = shstore.new("uint8", BYTES):fill(1), shstore.new("uint8", BYTES):pin()

local function raw_upload(host)
  local from = host:data()
  return function()
    succeed(runtime.cudaMemcpy(raw_block, from, BYTES, gpu.ANY_DIRECTION))
    succeed(runtime.cudaStreamSynchronize(nil))
  end
end

compare({
  name = ("copy %d MiB to the device"):format(BYTES / MiB),
  bytes = BYTES,
  cases = {
    case("shstore, pageable", function()
      storage:copy(pageable)
    end),
    case("shstore, pinned", function()
      storage:copy(pinned)
    end),
    case("shstore, new and pinned", function()
      local batch = shstore.new("uint8", BYTES, { zero = false }):pin()
      storage:copy(batch)
      batch:release()
    end),
    case("cudart, pageable", raw_upload(pageable)),
    case("cudart, pinned", raw_upload(pinned)),
  },
}, { { "PyTorch, pageable", "pageable", BYTES }, { "PyTorch, pinned", "pinned", BYTES } })

importer:send(false)
importer.child:get()
if pytorch then
  pytorch:get()
end
