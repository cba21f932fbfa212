local posix = require "spec.support.posix"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, exists, assert_fails = rig.apart(it), rig.exists, support.assert_fails
local MB = 2 ^ 20
local NOBODY = 65534

local function assert_nothing_left()
  assert.same({}, support.shm_names())
  assert.equal(0, rig.count_mapped())
end

describe("a bad name", function()
  local function cannot_make(name, pattern)
    assert.error_matches(function()
      shstore.new("uint8", 1, { name = name })
    end, pattern)
  end

  local cases = {
    { "a/b", "EINVAL", "slash" },
    { "//a", "EINVAL", "slash" },
    { "../etc", "EINVAL", "slash" },
    { "/", "EINVAL", "empty" },
    { "..", "EINVAL", "empty" },
    { ("x"):rep(256), "ENAMETOOLONG", "limit is 255" },
    { ("x"):rep(1e6), "ENAMETOOLONG", "limit is 255" },
  }
  for _, case in ipairs(cases) do
    local name, code, pattern = unpack(case)
    it(("like '%s' of %d bytes is refused with the cause"):format(name:sub(1, 8), #name), function()
      assert_fails(code, pattern, shstore.open(name))
      assert_fails(code, pattern, shstore.unlink(name))
      cannot_make(name, pattern)
      assert_nothing_left()
    end)
  end

  it("that open could never find is refused when it is made", function()
    cannot_make("a ", "white space")
    cannot_make("shstore:a", "handle")
  end)

  it("of the wrong type raises", function()
    assert.error_matches(function()
      shstore.unlink(7)
    end, "name must be a string")
  end)

  it("starts only beyond 255 bytes", function()
    local name = (support.unique_name() .. ("x"):rep(255)):sub(1, 255)
    local s = shstore.new("uint8", 1, { name = name })
    assert.equal(s, shstore.open("/" .. name))
    assert.equal(s, shstore.open(s:share()))
  end)
end)

describe("with 8 MB of shared memory", function()
  it_apart("32 MB fit on the heap, and raise as a name with the size and the limit", function()
    assert.equal(1, shstore.new("uint8", 32 * MB):fill(1)[32 * MB])
    assert.error_matches(function()
      shstore.new("uint8", 32 * MB, { shared = "name" })
    end, "33554432 bytes.*/dev/shm is 8388608 bytes")
    assert_nothing_left()
  end, 8 * MB)

  it_apart("a storage that cannot move keeps its data", function()
    local s = shstore.new("uint8", 9 * MB):fill(3)
    assert.error_matches(function()
      s:share "name"
    end, "/dev/shm is 8388608 bytes")
    assert.same({ "heap", 3 }, { s:sharing(), s[#s] })
    assert_nothing_left()
  end, 8 * MB)

  it_apart("every page of a name can be touched after the rest has filled up", function()
    local s = shstore.new("uint8", 6 * MB, { shared = "name" })
    assert.has_error(function()
      support.write_file("/dev/shm/filler", ("x"):rep(3 * MB))
    end)
    assert.equal(1, s:fill(1)[#s])
    assert.equal(s, shstore.decode(shstore.encode(s)))
  end, 8 * MB)

  it_apart("dead names give up their room", function()
    for _, name in ipairs { "same", "other" } do
      rig
        .holder(function()
          return shstore.new("uint8", 6 * MB, { name = name })
        end)
        :kill()
        :wait()
      shstore.new("uint8", 6 * MB, { name = "same" }):release()
      assert_nothing_left()
    end
  end, 8 * MB)
end)

describe("past a limit", function()
  it_apart("a name larger than the machine raises at once", function()
    assert.error_matches(function()
      shstore.new("uint8", 2 ^ 50, { shared = "name" })
    end, "1125899906842624 bytes.*limit")
    assert_nothing_left()
  end)

  it_apart("on file size, the process gets an error and no signal", function()
    support
      .fork(function()
        local _, made, problem = pcall(shstore.new, "uint8", MB, { name = "n" })
        assert.matches("ulimit %-f", problem or made)
      end, { limits = { fsize = 65536 } })
      :get()
    assert_nothing_left()
  end)

  it_apart("on file size, a name can still be opened and released", function()
    local s = shstore.new("uint8", 1, { name = "n" })
    local script = 'local s = require("shstore").open "n" s[1] = 8 s:release()'
    support.start(script, { limits = { fsize = 0 } }):get()
    assert.equal(8, s[1])
  end)

  it_apart("on descriptors, calls name the limit and change nothing", function()
    local holder = rig.holder(function()
      return shstore.from("uint8", { 4 }, { name = "n" })
    end)
    support
      .fork(function()
        repeat
        until posix.C.open("/dev/null", 0) < 0
        assert_fails("EMFILE", "limit is 40 descriptors", shstore.open "n")
        assert_fails("EMFILE", "limit is 40 descriptors", shstore.unlink "n")
        local _, made, problem = pcall(shstore.new, "uint8", 1, { shared = "name" })
        assert.matches("limit is 40 descriptors", problem or made)
      end, { limits = { nofile = 40 } })
      :get()
    assert.same({ "n" }, support.shm_names())
    assert.equal(0, rig.count_mapped())
    holder:kill()
  end)
end)

describe("an object of another program", function()
  support.require_linux "/dev/shm"
  local makers = {
    ["with data"] = "head -c 9000 /dev/urandom >",
    ["that is empty"] = ": >",
    ["that is a pipe"] = "mkfifo",
    ["that is a directory"] = "mkdir",
    ["that is a link to a name"] = "ln -s real",
  }
  for what, command in pairs(makers) do
    it_apart(what .. " is not opened, removed or replaced", function()
      local real = shstore.new("uint8", 1, { name = "real" })
      support.start({ "sh", "-c", command .. " /dev/shm/n" }):get()
      assert_fails("EINVAL", "not made by shstore", shstore.open "n")
      assert_fails("EINVAL", "not made by shstore", shstore.unlink "n")
      assert_fails("EEXIST", "not made by shstore", shstore.new("uint8", 1, { name = "n" }))
      real:release()
      rig.gc()
      assert.same({ "n" }, support.shm_names())
    end)
  end
end)

describe("a damaged segment", function()
  local function held_elsewhere()
    return rig.holder(function()
      return shstore.new("float32", { 100, 100 }, { name = "n" })
    end)
  end

  for _, bytes in ipairs { 40, 64, 20000, 42175 } do
    it_apart(("cut to %d bytes is refused, and collected in the end"):format(bytes), function()
      local holder = held_elsewhere()
      rig.truncate("n", bytes)
      assert_fails("EBADMSG", "cut short", shstore.open "n")
      holder:kill():wait()
      rig.gc()
      assert_nothing_left()
    end)
  end

  it_apart("cut to nothing is still released quietly", function()
    local s = shstore.new("uint8", 10, { name = "n" })
    rig.truncate("n", 0)
    s:release()
    assert.equal(0, rig.count_mapped())
  end)

  for what, offset in pairs { size = 31, content = 60, type = 61, rank = 62, shape = 40064 } do
    it_apart("with a false " .. what .. " is refused", function()
      held_elsewhere()
      rig.patch("n", offset, "\255")
      assert_fails("EBADMSG", "the name 'n'", shstore.open "n")
      assert.equal(0, rig.count_mapped())
      assert.is_true(shstore.unlink "n")
    end)
  end
end)

describe("a failed open", function()
  it_apart("changes nothing for the holders", function()
    local owner = rig.holder(function()
      return shstore.from("int32", { 5 }, { name = "n" }):incref()
    end)
    assert_fails("EINVAL", "int32", shstore.open("n", { type = "float32" }))
    -- On Windows an incref is in the count too.
    assert.equal(support.is_windows and 2 or 1, rig.count "n")
    support.require_linux "a name that outlives its processes"
    assert.equal(0, rig.count_mapped())
    owner:kill():wait()
    assert_fails("EINVAL", "int32", shstore.open("n", { type = "float32" }))
    assert.equal(5, shstore.open("n"):decref()[1])
  end)
end)

describe("a second user", function()
  if not support.is_root() then
    return pending "needs root, to run as another user"
  end

  local function as_nobody(fn)
    return support.fork(fn, { uid = NOBODY }):get()
  end

  it_apart("can open, remove and replace nothing", function()
    local _, socket = rig.manager()
    local handle_of = support.pipe()
    rig.holder(function()
      local s = shstore.new("uint8", 1, { name = "n" })
      handle_of:send(s:share())
      return s
    end)
    local handle = handle_of:receive()
    as_nobody(function()
      assert_fails("EACCES", "another user", shstore.open "n")
      assert_fails("EACCES", "another user", shstore.open(handle))
      assert_fails("EACCES", "another user", shstore.unlink "n")
      assert_fails("EEXIST", "another user", shstore.new("uint8", 1, { name = "n" }))
      assert.is_nil(io.open "/dev/shm/n")
      assert.is_nil(rig.connect(socket))
    end)
    assert.is_true(exists "n")
  end)

  it_apart("is not trusted or tidied up after, even by root", function()
    as_nobody(function()
      shstore.new("uint8", 1, { name = "n" })
    end)
    assert_fails("EACCES", "another user %(uid 65534%)", shstore.open "n")
    rig.gc()
    assert.is_true(exists "n")
  end)

  it_apart("is turned away by the manager even if its socket is opened up", function()
    local _, socket = rig.manager()
    support.start({ "chmod", "777", socket, socket:match "^(.*)/" }):get()
    as_nobody(function()
      assert.is_nil(rig.connect(socket):register "n")
    end)
  end)
end)

describe("a segment's mode", function()
  support.require_linux "umask"
  for _, mask in ipairs { "000", "777" } do
    it_apart("is 0600 under umask " .. mask, function()
      local script = 'require("shstore").new("uint8", 1, { name = "n", persist = true })'
      local command = ('umask %s && "$0" -e "$1" && stat -c %%a /dev/shm/n'):format(mask)
      assert.equal("600\n", support.start({ "sh", "-c", command, support.luajit, script }):get())
    end)
  end
end)
