-- The other specs prove something only as far as the double enforces CUDA's rules.
local ffi = require "ffi"
local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"

local BLOCK, ANY = 2 * gpu.MiB, gpu.ANY_DIRECTION
local INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT = 1, 2, 3, 201

local SHARED = { mode = "shared" }

local function case(body)
  return gpu.case({ double = true, untidy = true }, body)
end

local function allocate(bytes)
  local pointer = ffi.new "void *[1]"
  assert.equal(0, gpu.runtime().cudaMalloc(pointer, bytes or BLOCK))
  return ffi.cast("uint8_t *", pointer[0])
end

local function export(pointer)
  local handle = ffi.new "spec_cuda_handle"
  return gpu.runtime().cudaIpcGetMemHandle(handle, pointer), ffi.string(handle, 64)
end

local function import(bytes)
  local handle, pointer = ffi.new "spec_cuda_handle", ffi.new "void *[1]"
  ffi.copy(handle, bytes, 64)
  return gpu.runtime().cudaIpcOpenMemHandle(pointer, handle, 1), pointer[0]
end

local function first_byte(pointer)
  local byte = ffi.new "uint8_t[1]"
  assert.equal(0, gpu.runtime().cudaMemcpy(byte, pointer, 1, ANY))
  return byte[0]
end

local function exporter(link)
  local pointer = allocate()
  assert.equal(0, gpu.runtime().cudaMemset(pointer, 7, BLOCK))
  assert.equal(0, gpu.runtime().cudaDeviceSynchronize())
  if link:ask(select(2, export(pointer))) == "free" then
    gpu.runtime().cudaFree(pointer)
  end
end

-- Runs `misuse` in a fresh process, which must be stopped for breaking `rule`.
local function breaks(rule, misuse)
  return function()
    local log = support.tmpdir() .. "/stderr"
    local child = support.fork(function()
      local file = assert(io.open(log, "w"))
      require("spec.support.posix").C.dup2(ffi.C.fileno(file), 2)
      misuse()
    end, { env = gpu.environment { double = true }, limits = { core = 0 } })
    child:wait()
    assert.matches("CUDA rule broken: " .. rule, support.read_file(log), 1, true)
  end
end

pcall(ffi.cdef, "int fileno(void *);")

describe("the test double", function()
  it("faults when the host touches device memory", function()
    local script = 'print(require("spec.cuda.gpu").new("uint8", 1):data()[0])'
    local env = gpu.environment { double = true }
    local outcome = support.run(script, { env = env, limits = { core = 0 } })
    assert(outcome.signal == "SEGV" or outcome.stderr:find "SEGV", outcome.stderr)
  end)

  it(
    "exports only base pointers, and refuses a process its own handle",
    case(function()
      local pointer = allocate()
      assert.equal(INVALID_VALUE, (export(pointer + 512)))
      local status, handle = export(pointer)
      assert.equal(0, status)
      assert.equal(INVALID_CONTEXT, (import(handle)))
    end)
  )

  it(
    "shares memory between processes, and loses it with the exporter",
    case(function()
      local peer = gpu.peer(exporter)
      local _, pointer = import(peer:receive())
      assert.equal(7, first_byte(pointer))
      peer:send "exit"
      peer.child:get()
      assert.not_equal(0, gpu.runtime().cudaMemcpy(ffi.new "char[1]", pointer, 1, ANY))
    end)
  )

  it(
    "fails every call after a fork, but for the count that it remembers",
    case(function()
      local pointer = allocate()
      local child = support.fork(function()
        assert.equal(0, gpu.runtime().cudaGetDeviceCount(ffi.new "int[1]"))
        return gpu.runtime().cudaMemset(pointer, 0, 1), gpu.runtime().cudaDeviceSynchronize()
      end)
      assert.same({ NOT_INITIALIZED, NOT_INITIALIZED }, { child:get() })
    end)
  )

  it(
    "does not clear new memory, and defers work until its stream is waited for",
    case(function()
      local pointer, stream = allocate(), gpu.stream()
      assert.equal(0, gpu.runtime().cudaMemsetAsync(pointer, 0, BLOCK, stream))
      assert.not_equal(0, first_byte(pointer))
      assert.equal(0, gpu.runtime().cudaStreamSynchronize(stream))
      assert.equal(0, first_byte(pointer))
    end)
  )

  it(
    "refuses a copy that runs past an allocation or a registration",
    case(function()
      local pointer, host = allocate(), ffi.new "char[256]"
      assert.equal(INVALID_VALUE, gpu.runtime().cudaMemcpy(pointer + BLOCK - 1, host, 2, ANY))
      assert.equal(0, gpu.runtime().cudaHostRegister(host, 128, 0))
      assert.equal(INVALID_VALUE, gpu.runtime().cudaMemcpy(pointer, host, 256, ANY))
    end)
  )

  it(
    "refuses to lock a mapped file, or a range that overlaps a locked one",
    case(function()
      local register, path = gpu.runtime().cudaHostRegister, gpu.file "abc"
      assert.equal(801, register(shstore.map("uint8", path):data(), 3, 8))
      assert.equal(INVALID_VALUE, register(shstore.map("uint8", path, SHARED):data(), 3, 0))
      local host = ffi.new "char[256]"
      assert.same({ 0, 712 }, { register(host, 128, 0), register(host + 127, 129, 0) })
    end)
  )

  it(
    "gives a free size that others change",
    case(function()
      assert.not_equal(gpu.free_bytes(), (gpu.free_bytes()))
    end)
  )

  it(
    "fails the call that it is told to, once",
    case(function()
      gpu.runtime().double_fail("cudaMalloc", 1, OUT_OF_MEMORY)
      allocate()
      assert.equal(OUT_OF_MEMORY, gpu.runtime().cudaMalloc(ffi.new "void *[1]", BLOCK))
      allocate()
    end)
  )

  it(
    "reports freeing a block that another process has open",
    breaks("a block was freed while another process has it open", function()
      local peer = gpu.peer(exporter)
      import(peer:receive())
      peer:send "free"
      peer.child:wait()
    end)
  )

  it(
    "reports freeing an imported block",
    breaks("cudaFree was given an imported block", function()
      local peer = gpu.peer(exporter)
      local _, pointer = import(peer:receive())
      peer:send "exit"
      peer.child:get()
      gpu.runtime().cudaFree(pointer)
    end)
  )

  it(
    "reports freeing memory that has work queued on it",
    breaks("memory was given up while queued work still uses it", function()
      local pointer = allocate()
      gpu.runtime().cudaMemset(pointer, 0, 1)
      gpu.runtime().cudaFree(pointer)
    end)
  )

  it(
    "reports a copy whose sides overlap",
    breaks("the two sides of a copy overlap", function()
      local pointer = allocate()
      gpu.runtime().cudaMemcpy(pointer + 1, pointer, 2, ANY)
    end)
  )

  it(
    "reports exporting a block that the driver may have packed with others",
    breaks("a block that is no multiple of 2 MiB", function()
      export(allocate(4096))
    end)
  )
end)
