local gpu = require "spec.cuda.gpu"
local scope = require "spec.support.scope"
local shstore = require "shstore"
local support = require "spec.support"

local cuda = shstore.cuda

local function assert_unavailable(...)
  local ok, reason = cuda.available()
  assert.is_false(ok)
  assert.equal(0, cuda.device_count())
  for _, attempt in ipairs {
    function()
      error(reason)
    end,
    function()
      gpu.new("float32", 4)
    end,
    function()
      shstore.new("float32", 4):to "cuda"
    end,
    function()
      shstore.new("float32", 4):pin()
    end,
    cuda.synchronize,
  } do
    gpu.refuses(attempt, ...)
  end
  assert.equal("ENODEV", select(3, cuda.open("uint8", 0, ("\0"):rep(64), 1, 0)))
  cuda.empty_cache()
  assert.equal(0, cuda.stats().live_bytes)
  assert.same({ 3, 3 }, shstore.open(shstore.new("int32", 2):fill(3):share()):totable())
end

local function unavailable_under(env, ...)
  local parts = { ... }
  support
    .fork(function()
      assert_unavailable(unpack(parts))
    end, { env = env })
    :get()
end

local function require_real_runtime_without_driver()
  local _, reason = support.fork(cuda.available, { env = { SHSTORE_CUDART = false } }):get()
  if not (reason or ""):find "cudaErrorInsufficientDriver" then
    scope.skip "this needs the real runtime on a machine with no driver"
  end
end

describe("the CUDA runtime", function()
  it("is not loaded by the library, by host storages or by asking for figures", function()
    local script = [[
      local shstore = require "shstore"
      shstore.open(shstore.new("uint8", 1):share()):to("cpu"):is_pinned()
      shstore.cuda.empty_cache()
      shstore.cuda.stats()
      local function is_loaded()
        return io.open("/proc/self/maps"):read("*a"):find "libcudart" ~= nil
      end
      print(is_loaded(), shstore.cuda.available(), is_loaded())]]
    assert.equal("false\ttrue\ttrue\n", support.start(script, { env = gpu.environment() }):get())
  end)

  it("serves several threads of a C program that is linked statically", function()
    support.start({ support.build .. "/spec/cuda/threads" }, { env = gpu.environment() }):get()
  end)

  it("says which file it could not load", function()
    unavailable_under({ SHSTORE_CUDART = "/nowhere/libcudart.so" }, "SHSTORE_CUDART", "/nowhere/")
  end)

  it("refuses a library that is something else", function()
    local other = support.is_windows and "kernel32.dll" or "libm.so.6"
    unavailable_under({ SHSTORE_CUDART = other }, other .. " is not a CUDA runtime")
  end)

  for _, version in ipairs { 10020, 14000 } do
    it("refuses version " .. version, function()
      local env = gpu.environment { double = true, env = { DOUBLE_VERSION = version } }
      unavailable_under(env, "only 11 to 13 are supported")
    end)
  end

  for soname, version in pairs { ["11.0"] = 11080, ["12"] = 12040 } do
    it(
      "finds libcudart.so." .. soname .. " under CUDA_HOME, past a newer one that fails",
      function()
        local env = gpu.environment { double = true, env = { DOUBLE_VERSION = version } }
        env.SHSTORE_CUDART, env.CUDA_HOME = false, support.tmpdir()
        support.start({ "mkdir", env.CUDA_HOME .. "/lib64" }):get()
        support.start({ "cp", gpu.double, env.CUDA_HOME .. "/lib64/libcudart.so." .. soname }):get()
        assert.is_true(support.fork(cuda.available, { env = env }):get())
      end
    )
  end

  it("says so when there is no device", function()
    local env = gpu.environment { env = { CUDA_VISIBLE_DEVICES = "" } }
    unavailable_under(env, "cudaErrorNoDevice", "CUDA_VISIBLE_DEVICES")
  end)

  it("says so when NVIDIA's own runtime finds no driver", function()
    require_real_runtime_without_driver()
    unavailable_under({ SHSTORE_CUDART = false }, "cudaErrorInsufficientDriver", "NVIDIA driver")
  end)

  it("says so when NVIDIA's own runtime finds only the toolkit's stub of a driver", function()
    require_real_runtime_without_driver()
    local stub = (os.getenv "CUDA_HOME" or "/usr/local/cuda") .. "/lib64/stubs/libcuda.so"
    local directory = support.tmpdir()
    support.write_file(
      directory .. "/libcuda.so.1",
      support.read_file(stub) or scope.skip "the toolkit has no stub of the driver"
    )
    local script = 'print(require("shstore").cuda.available())'
    local env = { SHSTORE_CUDART = false, LD_LIBRARY_PATH = directory }
    assert.matches(
      "^false.*cudaErrorStubLibrary.*stubs",
      support.start(script, { env = env }):get()
    )
  end)

  it(
    "refuses a device that is not there",
    gpu.case(function()
      local missing = cuda.device_count()
      for _, attempt in ipairs {
        function()
          gpu.new("uint8", 1, "cuda:" .. missing)
        end,
        function()
          cuda.synchronize(missing)
        end,
        function()
          cuda.stats("cuda:" .. missing)
        end,
      } do
        gpu.refuses(attempt, "no device cuda:" .. missing, "cudaErrorInvalidDevice")
      end
    end)
  )

  it("raises at the caller's line for a bad argument", function()
    local host = shstore.new("uint8", 1)
    for name, call in pairs {
      ["device must be a string"] = { host.to, host },
      ['"cpu", "cuda" or "cuda:N"'] = { host.to, host, "gpu" },
      ["device is out of range"] = { cuda.synchronize, -1 },
      ["device must be a number"] = { cuda.stats, "cpu" },
      ["is on the host"] = { cuda.export, host },
      ["handle must be a string"] = { cuda.open, "uint8", 0, {}, 1, 0 },
      ["count is out of range"] = { cuda.open, "uint8", 0, "", -1, 0 },
    } do
      gpu.refuses(function()
        call[1](unpack(call, 2))
      end, name, "runtime_spec.lua:")
    end
  end)

  it(
    "leaves the caller's current device as it was",
    gpu.case({ devices = 2 }, function()
      assert.equal(0, gpu.runtime().cudaSetDevice(1))
      local storage
      for _, step in ipairs {
        function()
          storage = gpu.from("int32", { 1, 2, 3 }, "cuda:0")
        end,
        function()
          storage:fill(0x01020304):slice(2, 2):copy(storage:slice(1, 2))
        end,
        function()
          storage:data()
          shstore.open(storage:share()):to("cuda:1"):totable()
        end,
        function()
          assert.is_false(pcall(gpu.new, "uint8", 2 ^ 50, "cuda:0"))
        end,
        cuda.synchronize,
        gpu.assert_clean,
      } do
        storage = step ~= gpu.assert_clean and storage or nil
        step()
        assert.equal(1, gpu.current_device())
      end
    end)
  )

  it(
    "waits in synchronize for the work of every stream",
    gpu.case(function()
      local device, host = gpu.from("uint8", { 5 }), shstore.new("uint8", 1):pin()
      for _, argument in ipairs { { nil }, { 0 }, { "cuda:0" } } do
        host:fill(0)
        local to, from = host:data(), device:data()
        assert.equal(0, gpu.runtime().cudaMemcpyAsync(to, from, 1, gpu.ANY_DIRECTION, gpu.stream()))
        cuda.synchronize(argument[1])
        assert.equal(5, host[1])
      end
    end)
  )
end)

describe("a process forked after CUDA was used", function()
  it(
    "is told why its device calls fail, and can use host storages and drop what it inherited",
    gpu.case(function()
      local storage, pinned = gpu.from("int32", { 1, 2 }), shstore.new("int32", 2):pin()
      local handle = storage:share()
      support
        .fork(function()
          for _, attempt in ipairs {
            function()
              error((select(2, cuda.available())))
            end,
            function()
              gpu.new("uint8", 1)
            end,
            function()
              storage:fill(0)
            end,
            function()
              return storage[1]
            end,
            function()
              storage:share()
            end,
            function()
              error((select(2, shstore.open(handle))))
            end,
          } do
            gpu.refuses(attempt, "forked", "cudaErrorInitializationError", 'start = "spawn"')
          end
          assert.is_false(pinned:fill(9):is_pinned())
          storage:release()
          pinned:release()
          cuda.empty_cache()
        end)
        :get()
      assert.same({ 1, 2 }, storage:totable())
      assert.same({ 9, 9 }, storage:copy(pinned):totable())
    end)
  )

  it(
    "gets the same advice when it was the program, and not the library, that used CUDA",
    gpu.case({ double = true }, function()
      local ffi = require "ffi"
      local runtime = ffi.load(gpu.double)
      assert.equal(0, runtime.cudaGetDeviceCount(ffi.new "int[1]"))
      local _, reason = support.fork(cuda.available):get()
      assert.matches('cudaErrorInitializationError.*start = "spawn"', reason)
      assert.equal(0, runtime.cudaGetLastError())
    end)
  )
end)
