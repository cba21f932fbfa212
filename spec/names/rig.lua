--- What the specs of names, the manager and the shstore program share.
local ffi = require "ffi"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local support = require "spec.support"

ffi.cdef [[
  int rig_socket(int, int, int) asm("socket");
  int rig_connect(int, const void *, unsigned) asm("connect");
  long rig_send(int, const void *, size_t, int) asm("send");
  int rig_truncate(const char *, long) asm("truncate");
]]

local AF_UNIX, SOCK_STREAM_CLOEXEC, MSG_NOSIGNAL_DONTWAIT = 1, 0x80001, 0x4040
local Address = ffi.typeof "struct { uint16_t family; char path[108]; }"
local Request = ffi.typeof "struct { int32_t pid; uint8_t is_free; char name[60]; }"

local rig = { program = support.build .. "/bin/shstore" }

local function run_apart(body, bytes)
  local conditions = {
    tmpfs = { ["/dev/shm"] = bytes or 0 },
    env = { SHSTORE_MANAGER = "/nonexistent", SPEC_PRIVATE_SHM = 1 },
  }
  -- Under wine, each file of specs has its names to itself already.
  if support.is_windows and not bytes then
    conditions = {}
  end
  local child = support.fork(function()
    scope.enter()
    local ok, problem = xpcall(body, function(raised)
      return debug.traceback(tostring(raised), 2)
    end)
    local problems = table.concat(scope.leave(), "\n")
    assert(ok and problems == "", problem or problems)
  end, conditions)
  child:get(math.huge)
end

--- A variant of busted's `it` whose spec runs in a child with a /dev/shm of its own, of so many
--- `bytes`, where no manager starts by itself. Whatever it kills or collects there is its own.
---@return fun(description: string, body: function, bytes?: integer)
function rig.apart(it)
  return function(description, body, bytes)
    it(description, function()
      run_apart(body, bytes)
    end)
  end
end

-- On Windows: gives what `fn` does with the address of a section, or nil if there is none.
local function with_section(name, fn)
  local win32, WRITE = require "spec.support.windows.win32", 2
  local section = win32.OpenFileMappingW(WRITE, 0, win32.wide(name))
  if section ~= nil then
    local view = win32.MapViewOfFile(section, WRITE, 0, 0, 0)
    local result = fn(ffi.cast("char *", view))
    win32.UnmapViewOfFile(view)
    win32.CloseHandle(section)
    return result
  end
end

function rig.exists(name)
  if support.is_windows then
    return with_section(name, tostring) ~= nil
  end
  local file = io.open("/dev/shm/" .. name)
  return file ~= nil and file:close()
end

function rig.await_removal(name)
  support.wait_until(function()
    return not rig.exists(name)
  end, name .. " to be removed")
end

function rig.set_grace(seconds)
  posix.C.setenv("SHSTORE_GRACE", tostring(seconds), 1)
end

--- Runs the shstore program.
---@return spec.Outcome
function rig.shstore(...)
  return support.run { rig.program, ... }
end

function rig.gc()
  return support.start({ rig.program, "gc" }):get()
end

local function end_with_spec(child)
  support.defer(function()
    child:kill():wait()
  end)
  return child
end

--- Forks a child that keeps what `fn` returns until it is killed. Returns once it has that.
---@return spec.Child
function rig.holder(fn)
  local ready = support.event()
  local child = end_with_spec(support.fork(function()
    local kept = { fn() }
    ready:set()
    while kept do
      posix.C.usleep(1e5)
    end
  end))
  support.wait_until(function()
    return ready:is_set() or (child:poll() and child:get())
  end, "a holder")
  return child
end

--- Starts the manager as a child, which a spec may kill.
---@return spec.Child
---@return string? socket nil if it died before it was ready
function rig.manager(env)
  support.require_linux "the manager"
  local child = support.start({ rig.program, "manager" }, { env = env })
  local ready, socket = pcall(child.read_line, child)
  socket = ready and socket:match "^/.*" or nil
  support.defer(function()
    child:kill():wait()
    if socket then
      os.remove(socket)
      os.remove(socket:match "^(.*)/")
    end
  end)
  return child, socket
end

--- Returns once the manager has gone through every name from first to last.
function rig.await_sweep()
  local shstore = require "shstore"
  for _ = 1, 2 do
    local name = support.unique_name()
    rig
      .holder(function()
        return shstore.new("uint8", 1, { name = name })
      end)
      :kill()
      :wait()
    rig.await_removal(name)
  end
end

--- The bytes of a request to the manager.
function rig.request(name, is_free)
  return ffi.string(Request(support.pid(), is_free and 1 or 0, name), ffi.sizeof(Request))
end

local Client = {}
Client.__index = Client

--- A connection to the manager, or nil. It is closed when the spec ends.
function rig.connect(path)
  support.require_linux "the manager"
  local client = setmetatable({ fd = ffi.C.rig_socket(AF_UNIX, SOCK_STREAM_CLOEXEC, 0) }, Client)
  support.defer(function()
    client:close()
  end)
  local connected = ffi.C.rig_connect(client.fd, Address(AF_UNIX, path), ffi.sizeof(Address)) == 0
  return connected and client or nil
end

function Client:send(bytes)
  return ffi.C.rig_send(self.fd, bytes, #bytes, MSG_NOSIGNAL_DONTWAIT) == #bytes
end

---@return string? reply nil if the manager has hung up
function Client:receive()
  assert(posix.readable(self.fd, 40), "the manager does not answer")
  local ok, reply = pcall(posix.read, self.fd, 2)
  return ok and reply or nil
end

function Client:register(name)
  self:send(rig.request("/" .. name))
  return self:receive()
end

function Client:close()
  if self.fd then
    posix.C.close(self.fd)
    self.fd = nil
  end
end

function rig.truncate(name, bytes)
  support.require_linux "cutting a name short"
  posix.check(ffi.C.rig_truncate("/dev/shm/" .. name, bytes), "truncate")
end

--- Overwrites some bytes of a segment, as another program might.
function rig.patch(name, offset, bytes)
  if support.is_windows then
    return with_section(name, function(base)
      ffi.copy(base + offset, bytes, #bytes)
    end)
  end
  local file = assert(io.open("/dev/shm/" .. name, "r+b"))
  file:seek("set", offset)
  file:write(bytes)
  file:close()
end

--- How many names this process has mapped; on Windows, how many it has open.
function rig.count_mapped()
  if not support.is_windows then
    return support.count_mappings "/dev/shm/"
  end
  local count = 0
  for _, what in pairs(support.descriptors()) do
    count = count + (what:find "^Section " and not what:find " shstore%-%l+%-" and 1 or 0)
  end
  return count
end

--- The count that PyTorch keeps at the start of a segment.
function rig.count(name)
  if support.is_windows then
    return with_section(name, function(base)
      return ffi.cast("const int32_t *", base)[0]
    end)
  end
  local bytes = support.read_file("/dev/shm/" .. name)
  return ffi.cast("const int32_t *", bytes)[0]
end

return rig
