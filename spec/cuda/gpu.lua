--- Runs specs against the test double, or with SPEC_GPU set against the real runtime.
--- The process that runs the specs never uses CUDA itself, so the children that it forks can.
local ffi = require "ffi"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef [[
  typedef struct { char bytes[64]; } spec_cuda_handle;
  int cudaGetDevice(int *);
  int cudaSetDevice(int);
  int cudaGetDeviceCount(int *);
  int cudaGetLastError(void);
  int cudaMalloc(void **, size_t);
  int cudaFree(void *);
  int cudaMemGetInfo(size_t *, size_t *);
  int cudaMemcpy(void *, const void *, size_t, int);
  int cudaMemcpyAsync(void *, const void *, size_t, int, void *);
  int cudaMemset(void *, int, size_t);
  int cudaMemsetAsync(void *, int, size_t, void *);
  int cudaStreamCreateWithFlags(void **, unsigned);
  int cudaStreamSynchronize(void *);
  int cudaDeviceSynchronize(void);
  int cudaHostRegister(void *, size_t, unsigned);
  int cudaHostUnregister(void *);
  int cudaIpcGetMemHandle(spec_cuda_handle *, void *);
  int cudaIpcOpenMemHandle(void **, spec_cuda_handle, unsigned);
  int cudaIpcCloseMemHandle(void *);

  void double_fail(const char *name, long spared, int error);
  bool double_cancel_failure(void);
  long double_calls(const char *name);
  long double_ranges(void);
]]

local gpu = {
  MiB = 2 ^ 20,
  ANY_DIRECTION = 4,
  is_real = os.getenv "SPEC_GPU" ~= nil,
  double = support.build .. "/spec/cuda/libcudart-double.so",
}

local NON_BLOCKING = 1
local runtime

--- The runtime that the library uses, for calls behind its back.
function gpu.runtime()
  if not runtime then
    assert(shstore.cuda.available())
    local maps = assert(support.read_file "/proc/self/maps")
    runtime = ffi.load(os.getenv "SHSTORE_CUDART" or maps:match "/%S*/libcudart%.so[%d.]*")
  end
  return runtime
end

--- How often the double has been asked to do something.
function gpu.calls(name)
  return tonumber(gpu.runtime().double_calls(name))
end

function gpu.current_device()
  local device = ffi.new "int[1]"
  assert(gpu.runtime().cudaGetDevice(device) == 0)
  return device[0]
end

function gpu.free_bytes()
  local free, total = ffi.new "size_t[1]", ffi.new "size_t[1]"
  assert(gpu.runtime().cudaMemGetInfo(free, total) == 0)
  return tonumber(free[0]), tonumber(total[0])
end

--- A stream on the current device that the default stream does not wait for.
function gpu.stream()
  local stream = ffi.new "void *[1]"
  assert(gpu.runtime().cudaStreamCreateWithFlags(stream, NON_BLOCKING) == 0)
  return stream[0]
end

--- Queues setting every byte of a storage, as a kernel of the caller's would, and does not wait.
function gpu.queue_fill(storage, byte)
  assert(gpu.runtime().cudaMemsetAsync(storage:data(), byte, storage:nbytes(), gpu.stream()) == 0)
end

function gpu.address(storage)
  return tonumber(ffi.cast("uintptr_t", storage:data()))
end

--- The path of a new file with these bytes, which goes with the run's directory.
function gpu.file(bytes)
  return support.write_file(support.tmpdir() .. "/file", bytes)
end

function gpu.new(element_type, size, device)
  return shstore.new(element_type, size, { device = device or "cuda" })
end

function gpu.from(element_type, values, device)
  return shstore.from(element_type, values, { device = device or "cuda" })
end

--- Raises unless `fn` raises an error that has each of the other arguments in it.
function gpu.refuses(fn, ...)
  local ok, problem = pcall(fn)
  assert(not ok, "no error was raised")
  for _, part in ipairs { ... } do
    assert(problem:find(part, 1, true), ("%q is not in %q"):format(part, problem))
  end
end

--- Raises unless all device memory comes back and the caller's own CUDA state is undisturbed.
function gpu.assert_clean()
  jit.flush()
  support.collect()
  shstore.cuda.empty_cache()
  for name, value in pairs(shstore.cuda.stats()) do
    assert(value == 0, ("%s is left at %d"):format(name, value))
  end
  assert(gpu.runtime().cudaGetLastError() == 0, "an error was left for the caller to find")
  assert(gpu.is_real or gpu.runtime().double_ranges() == 0, "the runtime still has memory")
end

---@class spec.GpuNeeds
---@field double? boolean it depends on what only the double can do or show
---@field devices? integer
---@field env? table
---@field seconds? number how long it may take, if it is slow by nature
---@field untidy? boolean skip `assert_clean`

--- The environment for a process that uses CUDA. Makes the spec pending if it cannot run here.
---@param needs? spec.GpuNeeds
function gpu.environment(needs)
  needs = needs or {}
  local env = {}
  if not gpu.is_real then
    if not support.read_file(gpu.double) then
      scope.skip "the test double needs the CUDA toolkit's headers"
    end
    env = { SHSTORE_CUDART = gpu.double, CUDA_VISIBLE_DEVICES = false }
  elseif needs.double then
    scope.skip "only the test double can show this"
  elseif needs.devices and support.fork(shstore.cuda.device_count):get() < needs.devices then
    scope.skip(("this needs %d GPUs"):format(needs.devices))
  end
  for name, value in pairs(needs.env or {}) do
    env[name] = value
  end
  return env
end

--- A spec whose body runs in a process of its own.
---@param needs spec.GpuNeeds|function may be left out
---@param body? function
function gpu.case(needs, body)
  if type(needs) == "function" then
    needs, body = {}, needs
  end
  return function()
    if needs.seconds then
      support.allow_seconds(needs.seconds)
    end
    support
      .fork(function()
        assert(body)()
        return needs.untidy or gpu.assert_clean()
      end, { env = gpu.environment(needs) })
      :get(needs.seconds)
  end
end

local Link = {}
Link.__index = Link

function Link:send(value)
  self.outgoing:send(value)
end

--- Raises with the peer's own error if it ends instead.
function Link:receive()
  support.wait_until(function()
    local ended = self.child and self.child:poll()
    local arrived = posix.readable(self.incoming.reader, 0.01)
    if ended and not arrived then
      self.child:get()
      error "the peer ended without sending anything"
    end
    return arrived
  end, "a value from a peer")
  return self.incoming:receive()
end

--- Sends a value and waits for the answer.
function Link:ask(value)
  self:send(value)
  return self:receive()
end

--- Forks a process that runs `body(link)`, and gives the other end of the link, with `child`.
--- Call it before this process first uses CUDA.
function gpu.peer(body, env)
  local down, up = support.pipe(), support.pipe()
  local child = support.fork(function()
    return body(setmetatable({ incoming = down, outgoing = up }, Link))
  end, { env = env })
  return setmetatable({ incoming = up, outgoing = down, child = child }, Link)
end

return gpu
