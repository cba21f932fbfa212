local ffi = require "ffi"
local helpers = require "spec.sharing.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

support.require_linux '"fd" memory'

local assert_fails = support.assert_fails

ffi.cdef [[
  int descriptor_spec_ftruncate(int, long) asm("ftruncate");
  int descriptor_spec_fcntl(int, int, ...) asm("fcntl");
]]
local F_GETFD, FD_CLOEXEC = 1, 1

local function new(values)
  return shstore.from("uint8", values, { shared = "fd" })
end

local function anonymous_files()
  local count = 0
  for _, target in pairs(support.descriptors()) do
    count = count + (target == "/memfd:shstore (deleted)" and 1 or 0)
  end
  return count
end

describe("an fd storage", function()
  it("is bare data in a sealed file that no program inherits", function()
    local s = new { 65, 66, 67 }
    assert.equal("ABC", posix.contents(s:fd()))
    assert.equal(-1, ffi.C.descriptor_spec_ftruncate(s:fd(), 0))
    assert.equal(-1, ffi.C.descriptor_spec_ftruncate(s:fd(), 100))
    assert.equal(FD_CLOEXEC, ffi.C.descriptor_spec_fcntl(s:fd(), F_GETFD))
  end)

  it("is the only kind with a descriptor to give", function()
    for _, method in ipairs { false, "heap", "name", "file" } do
      assert.error_matches(function()
        helpers.from(method, "int8", { 1 }):fd()
      end, "no descriptor")
    end
  end)

  it("is the same memory when its descriptor is mapped", function()
    local s = new { 1, 2 }
    local mappings = support.count_mappings()
    assert.is_true(s == shstore.map("uint8", s:fd(), { mode = "shared" }))
    assert.equal(mappings, support.count_mappings())
  end)

  it("can be shared on by a process that opened it, once its maker is gone", function()
    local s = new { 1, 2 }
    local source = "local s = shstore.open(...) print(s:share()) io.read()"
    local middle = helpers.start(source, { args = { s:share() } })
    local handle = middle:read_line()
    s:release()
    assert.equal("1 2", helpers.open_elsewhere(handle))
    middle:get()
  end)

  it("has a handle that is stale once its number is a pipe's", function()
    local s = new { 1 }
    local handle, fd = s:share(), s:fd()
    local reader, writer = posix.pipe()
    s:release()
    posix.C.dup2(reader, fd)
    assert.matches("^ESTALE", helpers.open_elsewhere(handle))
    for _, open in ipairs { reader, writer, fd } do
      posix.C.close(open)
    end
  end)

  it("is refused with advice when its issuer hides its descriptors", function()
    local PR_SET_DUMPABLE, handles, done = 4, support.pipe(), support.event()
    local user = { uid = support.is_root() and 65534 or nil }
    local issuer = support.fork(function()
      local s = new { 1 }
      posix.C.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
      handles:send(s:share())
      done:wait()
      s:release()
    end, user)
    local opener = support.fork(function()
      return shstore.open(handles:receive())
    end, user)
    assert_fails("EACCES", '"name"', opener:get())
    done:set()
    issuer:get()
  end)

  it("is refused at once when it is larger than memory", function()
    assert.error_matches(function()
      shstore.new("uint8", 2 ^ 50, { shared = "fd" })
    end, "1125899906842624 bytes.*limit")
  end)

  it("is refused past the limit on file sizes, with no signal", function()
    local source = "shstore.new('uint8', 2 ^ 21, { shared = 'fd' })"
    local outcome = helpers.start(source, { limits = { fsize = 2 ^ 20 } }):wait()
    assert.matches("ulimit %-f", outcome.stderr)
  end)

  it("names the limit when descriptors run out", function()
    local handles = support.pipe()
    local child = support.fork(function()
      local handle = handles:receive()
      helpers.leave_descriptors(0)
      assert.error_matches(function()
        new { 1 }
      end, "limit is 64")
      assert_fails("EMFILE", "limit is 64", shstore.open(handle))
    end, { limits = { nofile = 64 } })
    local s = new { 1 }
    handles:send(s:share())
    child:get()
    s:release()
  end)

  it("can be made and dropped without end under a low limit", function()
    local source = [[
      for i = 1, 500 do
        local sent = shstore.encode(shstore.new("int32", 1, { shared = "fd" }):fill(i))
        assert(shstore.decode(sent)[1] == i)
      end
    ]]
    helpers.start(source, { limits = { nofile = 32 } }):get()
  end)
end)

describe("a message with an fd storage", function()
  local DECODE = "io.write(table.concat(assert(shstore.decode(io.read '*a')):totable(), ' '))"

  local function encode_and_release(values)
    local s = new(values)
    local message = shstore.encode(s)
    s:release()
    return message
  end

  it("holds it after the sender's release, until it is decoded", function()
    local message = encode_and_release { 1, 2 }
    shstore.trim()
    assert.equal("1 2", helpers.start(DECODE, { stdin = message }):get())
    shstore.trim()
    assert.equal(0, anonymous_files())
    assert_fails("ESTALE", "gone", shstore.decode(message))
  end)

  it("lets go of it when discarded", function()
    local message = encode_and_release { 1 }
    assert.equal(1, anonymous_files())
    assert(shstore.discard(message))
    assert.equal(0, anonymous_files())
  end)

  it("does not use up the hold of another message", function()
    local s = new { 1 }
    local first, second = shstore.encode(s), shstore.encode(s)
    s:release()
    shstore.decode(first):release()
    shstore.decode(first):release()
    shstore.trim()
    assert.equal(1, shstore.decode(second)[1])
  end)

  it("is not kept waiting by a child that was forked meanwhile", function()
    local message, done = encode_and_release { 1 }, support.event()
    local child = support.fork(function()
      done:wait()
    end)
    assert(shstore.discard(message))
    assert.equal(0, anonymous_files())
    done:set()
    child:get()
  end)

  it("is stale once the sender is dead", function()
    local source = "io.write(shstore.encode(shstore.new('int8', 1, { shared = 'fd' })))"
    assert_fails("ESTALE", "gone", shstore.decode(helpers.start(source):get()))
  end)

  it("gives a storage that says why it cannot be resized", function()
    local received = shstore.decode(encode_and_release { 1, 2 })
    assert.error_matches(function()
      received:resize(3)
    end, "sent")
  end)

  describe("and its descriptors beside it", function()
    --- Encodes two storages, and lets go of all but copies of their descriptors.
    local function send()
      local a, b = new { 1 }, new { 2 }
      local message, fds = shstore.encode({ a, b, a:slice() }, { fds = true })
      assert.equal(2, #fds)
      local passed = {}
      for i, fd in ipairs(fds) do
        passed[i] = helpers.open_descriptor("/proc/self/fd/" .. fd, "rw")
      end
      return message, passed
    end

    local message, passed
    before_each(function()
      message, passed = send()
      support.collect()
      assert.equal(2, anonymous_files())
    end)

    it("needs only them", function()
      local value = assert(shstore.decode(message, { fds = passed }))
      assert.same({ 1, 2, 1 }, { value[1][1], value[2][1], value[3][1] })
      assert.is_true(value[1] == value[3])
    end)

    it("refuses too few, and others", function()
      local swapped = { passed[2], passed[1] }
      assert_fails("EBADF", "not the file", shstore.decode(message, { fds = swapped }))
      assert_fails("EBADF", "1 came", shstore.decode(message, { fds = { passed[1] } }))
      assert_fails("ESTALE", "not given in fds", shstore.decode(message))
    end)
  end)
end)
