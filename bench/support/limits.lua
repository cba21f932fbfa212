--- Cases that show what the machine itself can do, for others to be measured against.
local ffi = require "ffi"
local posix = require "spec.support.posix"

local C = posix.C
local limits = {}

local AF_UNIX, SOCK_STREAM_CLOEXEC = 1, 0x80001

local function echo(fd, byte)
  while C.read(fd, byte, 1) == 1 do
    C.write(fd, byte, 1)
  end
end

--- One byte to another process and back, named "Unix socket".
---@return bench.Case
function limits.socket_round_trip()
  local ends, byte = ffi.new "int[2]", ffi.new "char[1]"
  local case, pid = { name = "Unix socket" }, nil
  function case.setup()
    posix.check(C.socketpair(AF_UNIX, SOCK_STREAM_CLOEXEC, 0, ends), "socketpair")
    pid = posix.fork()
    if pid == 0 then
      C.close(ends[0])
      echo(ends[1], byte)
      posix.exit(0)
    end
    C.close(ends[1])
  end
  function case.run(n)
    local fd, read, write = ends[0], C.read, C.write
    for _ = 1, n do
      write(fd, byte, 1)
      read(fd, byte, 1)
    end
  end
  function case.teardown()
    C.kill(pid, posix.SIGNALS.KILL)
    C.waitpid(pid, nil, 0)
    C.close(ends[0])
  end
  return case
end

-- `work` gets two buffers whose pages are already in memory.
local function over_warm_memory(name, bytes, work)
  local case, to, from = { name = name }, nil, nil
  function case.setup()
    local block = ("char[%d]"):format(bytes)
    to, from = posix.shared(block), posix.shared(block)
    ffi.fill(to, bytes, 1)
    ffi.fill(from, bytes, 2)
  end
  function case.run(n)
    for _ = 1, n do
      work(to, from)
    end
  end
  function case.teardown()
    to, from = nil, nil
  end
  return case
end

--- Filling `bytes` of memory, named "memset".
---@return bench.Case
function limits.memset(bytes)
  return over_warm_memory("memset", bytes, function(to)
    ffi.fill(to, bytes, 7)
  end)
end

--- Copying `bytes` of memory, named "memcpy".
---@return bench.Case
function limits.memcpy(bytes)
  return over_warm_memory("memcpy", bytes, function(to, from)
    ffi.copy(to, from, bytes)
  end)
end

return limits
