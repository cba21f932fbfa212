--- An empty job on Windows, against the round trip of a named pipe.
local bench = require "bench.support"
local cases = require "bench.cases.pool"
local ffi = require "ffi"
local launch = require "spec.support.windows.launch"
local paths = require "spec.support.paths"
local posix = require "spec.support.posix"

ffi.cdef [[
  int CloseHandle(void *);
  int ConnectNamedPipe(void *, void *);
  void *CreateNamedPipeA(const char *, int, int, int, int, int, int, void *);
  int ReadFile(void *, void *, uint32_t, uint32_t *, void *);
  int WriteFile(void *, const void *, uint32_t, uint32_t *, void *);
]]

local PIPE_ACCESS_DUPLEX = 3
local ECHO = [=[
  local ffi = require "ffi"
  ffi.cdef [[
    void *CreateFileA(const char *, uint32_t, int, void *, int, int, void *);
    int ReadFile(void *, void *, uint32_t, uint32_t *, void *);
    int WriteFile(void *, const void *, uint32_t, uint32_t *, void *);
  ]]
  local READ_WRITE, OPEN_EXISTING = 0xc0000000, 3
  local pipe = ffi.C.CreateFileA(%q, READ_WRITE, 0, nil, OPEN_EXISTING, 0, nil)
  local byte, count = ffi.new "char[1]", ffi.new "uint32_t[1]"
  while ffi.C.ReadFile(pipe, byte, 1, count, nil) ~= 0 do
    ffi.C.WriteFile(pipe, byte, 1, count, nil)
  end
]=]

local function pipe_round_trip()
  local name = [[\\.\pipe\shstore-bench-]] .. posix.C.getpid()
  local byte, count = ffi.new "char[1]", ffi.new "uint32_t[1]"
  local case, pipe, pid = { name = "Named pipe" }, nil, nil
  function case.setup()
    pipe = ffi.C.CreateNamedPipeA(name, PIPE_ACCESS_DUPLEX, 0, 1, 4096, 4096, 0, nil)
    pid = launch.program({ paths.luajit, "-e", ECHO:format(name) }, { 0, 1, 2 }, {})
    ffi.C.ConnectNamedPipe(pipe, nil)
  end
  function case.run(n)
    for _ = 1, n do
      ffi.C.WriteFile(pipe, byte, 1, count, nil)
      assert(ffi.C.ReadFile(pipe, byte, 1, count, nil) ~= 0)
    end
  end
  function case.teardown()
    ffi.C.CloseHandle(pipe)
    posix.C.waitpid(pid, nil, 0)
  end
  return case
end

bench.compare {
  name = "An empty job, there and back",
  latency = true,
  cases = { cases.empty_calls("pool:call", 2), pipe_round_trip() },
  targets = { { case = "pool:call", against = "Named pipe", faster = 5 } },
}
