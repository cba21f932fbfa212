local ffi = require "ffi"
local posix = require "spec.support.posix"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

support.require_linux "the manager"

local it_apart, exists = rig.apart(it), rig.exists

local EPIPE = 32
local FOUND_BY_ITSELF = { SHSTORE_MANAGER = false }
local HOLD = 'local s = require("shstore").new("uint8", 1, { name = "n" }) print "in" io.read()'

local function manager_pid()
  return tonumber(rig.shstore("doctor").stdout:match "running as process (%d+)")
end

local function start_holder(script, env)
  local holder = support.start(script, { env = env })
  holder:read_line()
  return holder
end

describe("the manager", function()
  it_apart("starts on first use, removes a dead process's name, and exits when idle", function()
    support.start('require("shstore").new("uint8", 1)', { env = FOUND_BY_ITSELF }):get()
    assert.is_nil(manager_pid())
    local holder = start_holder(HOLD, FOUND_BY_ITSELF)
    local pid, directory = manager_pid(), rig.shstore("doctor").stdout:match "(%S+)/manager.sock"
    assert.equal("700\n", support.start({ "stat", "-c", "%a", directory }):get())
    holder:kill():wait()
    rig.await_removal "n"
    support.wait_gone(pid)
    assert.is_nil(io.open(directory))
  end)

  it_apart("keeps none of its starter's descriptors, nor its directory or session", function()
    local directory = support.tmpdir()
    local script = ('local file = io.open("%s/open", "w") '):format(directory) .. HOLD
    local holder = support.start(script, { env = FOUND_BY_ITSELF, cwd = directory })
    holder:read_line()
    local pid = manager_pid()
    support.wait_until(function()
      return support.descriptors(pid)[1] == "/dev/null"
    end)
    for _, target in pairs(support.descriptors(pid)) do
      assert.is_falsy(
        target:find "^pipe:" or target:find "memfd" or target:find(directory, 1, true)
      )
    end
    assert.equal("/", posix.readlink(("/proc/%d/cwd"):format(pid)))
    local stat = support.read_file(("/proc/%d/stat"):format(pid))
    assert.equal(pid, tonumber(stat:match "%) %a %d+ %d+ (%d+)"))
    holder:get()
  end)

  it_apart("leaves its starter no child and no SIGCHLD", function()
    local script = [[
      local ffi, C = require "ffi", require("spec.support.posix").C
      local chld, no_time = ffi.new "char[128]", ffi.new "long[2]"
      C.sigaddset(chld, 17)
      C.sigprocmask(0, chld, nil)
      local s = require("shstore").new("uint8", 1, { name = "n" })
      local ANY_KIND_NO_WAIT = 0x40000001
      print(C.sigtimedwait(chld, nil, no_time), C.waitpid(-1, nil, ANY_KIND_NO_WAIT))
    ]]
    assert.equal("-1\t-1\n", support.start(script, { env = FOUND_BY_ITSELF }):get())
    assert.is_number(manager_pid())
  end)

  it_apart("starts from a host that ignores SIGCHLD and has no standard streams", function()
    local script = [[
      local C = require("spec.support.posix").C
      C.signal(17, require("ffi").cast("void *", 1))
      for fd = 0, 2 do C.close(fd) end
      local s = require("shstore").new("uint8", 1, { name = "n" })
      os.exit(0)
    ]]
    support.start(script, { env = FOUND_BY_ITSELF }):get()
    assert.is_number(manager_pid())
    rig.await_removal "n"
  end)

  it_apart("is found after the host has left the directory it loaded the library from", function()
    local script = 'require "shstore" require("spec.support.posix").C.chdir "/" ' .. HOLD
    local env = { SHSTORE_MANAGER = false, LUA_CPATH = "./?.so" }
    local holder = support.start(script, { env = env, cwd = support.build })
    holder:read_line()
    assert.is_number(manager_pid())
    holder:get()
  end)

  it_apart("is the program that SHSTORE_MANAGER names", function()
    local copy = support.tmpdir() .. "/copy"
    support.start({ "cp", rig.program, copy }):get()
    local holder = start_holder(HOLD, { SHSTORE_MANAGER = copy })
    assert.equal(copy .. " manager", support.command_line(manager_pid()))
    holder:get()
  end)

  it_apart("is not needed for sharing, even if it fails to start", function()
    local holder = start_holder(HOLD, { SHSTORE_MANAGER = "/bin/false" })
    assert(shstore.open "n"):release()
    assert.equal("", holder:wait().stderr)
    assert.is_false(exists "n")
  end)

  it_apart("is started again by a later process after it is killed", function()
    rig.manager():kill():wait()
    start_holder(HOLD, FOUND_BY_ITSELF):kill():wait()
    rig.await_removal "n"
  end)

  it_apart("is one process, however many start at once", function()
    local s, children, sockets = shstore.new("uint8", 1, { name = "n" }), {}, {}
    for i = 1, 6 do
      children[i] = support.start { rig.program, "manager" }
    end
    for _, child in ipairs(children) do
      sockets[child:read_line()] = true
    end
    local winner = manager_pid()
    for _, child in ipairs(children) do
      assert.is_true(child.pid == winner or child:wait().ok)
    end
    assert.is_nil(next(sockets, next(sockets)))
    s:release()
  end)

  it_apart("blocks nobody while it is stopped", function()
    support.wait_state(rig.manager():kill("STOP").pid, "T")
    start_holder(HOLD, FOUND_BY_ITSELF):get()
    assert.is_false(exists "n")
  end)
end)

describe("a client of the manager", function()
  it_apart("holds a name from its registration to its free", function()
    local client = rig.connect(select(2, rig.manager()))
    local s = shstore.new("uint8", 1, { name = "n" })
    assert.equal("OK", client:register "n")
    s:release()
    rig.gc()
    assert.is_true(exists "n")
    client:send(rig.request("/n", true))
    rig.await_removal "n"
  end)

  it_apart("that hangs up loses its names, though it had raised their count", function()
    local client = rig.connect(select(2, rig.manager()))
    local s = shstore.new("uint8", 1, { name = "n" })
    client:register "n"
    rig.patch("n", 0, "\2")
    s:release()
    client:close()
    rig.await_removal "n"
  end)

  it_apart("may send a request in pieces, and delays nobody meanwhile", function()
    local _, socket = rig.manager()
    local slow, request = rig.connect(socket), rig.request "/absent"
    slow:send(request:sub(1, 30))
    assert.equal("OK", rig.connect(socket):register "absent")
    rig.await_sweep()
    slow:send(request:sub(31))
    assert.equal("OK", slow:receive())
  end)

  it_apart("that talks nonsense, or never listens, is dropped alone", function()
    local _, socket = rig.manager()
    local good, s = rig.connect(socket), shstore.new("uint8", 1, { name = "n" })
    good:register "n"
    s:release()
    for _, nonsense in ipairs { ("\255"):rep(68), rig.request "", rig.request "/../x" } do
      local client = rig.connect(socket)
      client:send(nonsense)
      assert.is_nil(client:receive())
    end
    local deaf, request, sent = rig.connect(socket), rig.request "/absent", 0
    support.wait_until(function()
      while deaf:send(request) do
        sent = sent + 1
      end
      return ffi.errno() == EPIPE
    end, "the deaf client to be dropped")
    assert.is_true(sent < 1e5)
    assert.equal("OK", good:register "other")
    assert.is_true(exists "n")
  end)

  it_apart("cannot free what another registered", function()
    local _, socket = rig.manager()
    local owner, other = rig.connect(socket), rig.connect(socket)
    local s = shstore.new("uint8", 1, { name = "n" })
    owner:register "n"
    s:release()
    other:send(rig.request("/n", true))
    assert.equal("OK", other:register "absent")
    assert.is_true(exists "n")
  end)

  it_apart("has PyTorch's own segments removed after it, and no other program's", function()
    local _, socket = rig.manager()
    local client, segment = rig.connect(socket), "\1" .. ("\0"):rep(99)
    for _, name in ipairs { "torch_1_2_3", "precious" } do
      client:register(name)
      support.write_file("/dev/shm/" .. name, segment)
    end
    support.write_file("/dev/shm/torch_unregistered", segment)
    client:close()
    rig.await_sweep()
    assert.same({ "precious", "torch_unregistered" }, support.shm_names())
  end)
end)
