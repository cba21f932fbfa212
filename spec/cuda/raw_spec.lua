local ffi = require "ffi"
local gpu = require "spec.cuda.gpu"
local scope = require "spec.support.scope"
local shstore = require "shstore"
local support = require "spec.support"

local cuda, BLOCK = shstore.cuda, 2 * gpu.MiB

-- A program that knows nothing of the library, and exports a block of sevens.
local function raw_exporter(link)
  local runtime, pointer, handle = gpu.runtime(), ffi.new "void *[1]", ffi.new "spec_cuda_handle"
  assert.equal(0, runtime.cudaMalloc(pointer, BLOCK))
  assert.equal(0, runtime.cudaMemset(pointer[0], 7, BLOCK))
  assert.equal(0, runtime.cudaDeviceSynchronize())
  assert.equal(0, runtime.cudaIpcGetMemHandle(handle, pointer[0]))
  link:ask(ffi.string(handle, 64))
  local bytes = ffi.new "char[8]"
  assert.equal(0, runtime.cudaMemcpy(bytes, pointer[0], 8, gpu.ANY_DIRECTION))
  assert.equal(0, runtime.cudaFree(pointer[0]))
  return ffi.string(bytes, 8)
end

describe("raw CUDA IPC", function()
  it(
    "exports the storages of one block with one handle, for any program to open",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        local runtime, sent = gpu.runtime(), link:receive()
        local handle, pointer = ffi.new "spec_cuda_handle", ffi.new "void *[1]"
        ffi.copy(handle, sent.handle, 64)
        assert.equal(0, runtime.cudaIpcOpenMemHandle(pointer, handle, 1))
        local value, from = ffi.new "int32_t[1]", ffi.cast("char *", pointer[0]) + sent.offset
        assert.equal(0, runtime.cudaMemcpy(value, from, 4, gpu.ANY_DIRECTION))
        assert.equal(0, runtime.cudaIpcCloseMemHandle(pointer[0]))
        return value[0]
      end)
      local first, second = gpu.new("uint8", 10), gpu.new("int32", 3):slice(2, 2)
      gpu.queue_fill(second, 1)
      local device, handle, block_bytes, offset = cuda.export(second)
      peer:send { handle = handle, offset = offset }
      assert.equal(0x01010101, peer.child:get())
      local distance = gpu.address(second) - gpu.address(first)
      assert.same({ 0, 64, BLOCK }, { device, #handle, block_bytes })
      assert.same({ device, handle, block_bytes, offset - distance }, { cuda.export(first) })
    end)
  )

  it(
    "opens another program's block, in CUDA's form and PyTorch's, and sends it on",
    gpu.case(function()
      local peer = gpu.peer(raw_exporter)
      local next_peer = gpu.peer(function(link)
        assert(shstore.decode(link:receive())):fill(3):release()
      end)
      local handle = peer:receive()
      local words = assert(cuda.open("uint16", 0, handle, 2, 2)):fill(0x0201)
      local bytes = assert(cuda.open("uint8", "cuda:0", "\2c" .. handle, 8))
      assert.same({ 0, handle, BLOCK, 2 }, { cuda.export(words) })
      assert.same({ 1, BLOCK }, { cuda.stats().imported_blocks, cuda.stats().imported_bytes })
      local last = bytes:slice(8, 1)
      next_peer:send(shstore.encode(last))
      for _, storage in ipairs { words, bytes, last } do
        storage:release()
      end
      next_peer.child:get()
      assert.equal(0, cuda.stats().imported_blocks)
      peer:send "finish"
      assert.equal("\7\7\1\2\1\2\7\3", peer.child:get())
    end)
  )

  it(
    "refuses a range that is misaligned or leaves the block, and leaves it closed",
    gpu.case(function()
      local peer = gpu.peer(raw_exporter)
      local handle = peer:receive()
      for _, range in ipairs { { 1, 2 }, { 2, BLOCK - 4 }, { 0, BLOCK + 4 }, { 2 ^ 40, 2 ^ 53 } } do
        assert.equal("EINVAL", select(3, cuda.open("int32", 0, handle, unpack(range))))
      end
      peer:send "finish"
      peer.child:get()
      assert.matches("cudaError", select(2, cuda.open("int32", 0, handle, 1, 0)))
    end)
  )

  it(
    "recognises a process's own export, for as long as the storage lives",
    gpu.case(function()
      local neighbour, storage = gpu.new("uint8", 1), gpu.from("int32", { 1, 2, 3 })
      local device, handle, _, offset = cuda.export(storage)
      local view = assert(cuda.open("int32", device, handle, 2, offset + 4))
      assert.equal("EINVAL", select(3, cuda.open("int32", device, handle, 4, offset)))
      storage:release()
      assert.same({ 2, 3 }, view:totable())
      view:release()
      assert.equal("ESTALE", select(3, cuda.open("int32", device, handle, 3, offset)))
      neighbour:release()
    end)
  )

  it("refuses a handle of an unknown kind by name", function()
    local bytes = ("x"):rep(64)
    for handle, expected in pairs {
      [""] = "unknown kind",
      [bytes:sub(2)] = "unknown kind",
      ["\2z" .. bytes] = "unknown kind",
      ["\2c" .. bytes .. "x"] = "unknown kind",
      ["\2e" .. bytes:sub(9)] = "expandable",
    } do
      local _, problem, code = cuda.open("uint8", 0, handle, 1, 0)
      assert.same({ expected, "EBADMSG" }, { problem:match(expected), code })
    end
  end)

  it("exchanges buffers with PyTorch", function()
    local python = os.getenv "SHSTORE_PYTHON" or "python3"
    local check = "import torch; assert torch.cuda.is_available()"
    if not gpu.is_real then
      scope.skip "PyTorch needs a real GPU: make test-gpu"
    elseif not support.run({ python, "-c", check }).ok then
      scope.skip(python .. " has no PyTorch with CUDA; set SHSTORE_PYTHON")
    end
    gpu.case(function()
      local torch = support.start { python, support.root .. "/spec/cuda/exchange.py" }
      local device, hex, bytes, offset = torch:read_line():match "(%d+) (%x+) (%d+) (%d+)"
      local handle = hex:gsub("..", function(digits)
        return string.char(tonumber(digits, 16))
      end)
      local theirs = assert(cuda.open("float32", device + 0, handle, bytes / 4, offset + 0))
      assert.same({ 1, 2, 3, 4 }, theirs:totable())
      theirs:fill(5):release()

      local ours = gpu.from("float32", { 6, 7 })
      device, handle, bytes, offset = cuda.export(ours)
      assert.equal(BLOCK, bytes)
      hex = ("%02x"):rep(#handle):format(handle:byte(1, -1))
      torch:write(("%d %s %d %d\n"):format(device, hex, ours:nbytes(), offset))
      assert.equal("[5.0, 5.0, 5.0, 5.0] [6.0, 7.0]\n", torch:get())
      assert.same({ 12, 14 }, ours:totable())
    end)()
  end)
end)
