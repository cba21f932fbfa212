local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, read_file = support.assert_fails, support.read_file

local directory, path
before_each(function()
  directory = support.tmpdir()
  path = directory .. "/data"
end)

local function map(options)
  return shstore.map("uint8", path, options)
end

describe("map", function()
  it("reads by default", function()
    support.write_file(path, "abc")
    local s = assert(map())
    assert.same({ "abc", "file" }, { s:bytes(), s:sharing() })
    assert.error_matches(function()
      s[1] = 0
    end, "read%-only")
  end)

  it("keeps private writes from the file and from other mappings", function()
    support.write_file(path, "abc")
    local s, other = map { mode = "private" }, map { mode = "private" }
    s[1] = 65
    assert.same({ "Abc", "abc", "abc" }, { s:bytes(), other:bytes(), read_file(path) })
    assert.is_false(s:is_shared())
    assert.equal("65 98 99", helpers.open_elsewhere(s:share()))
  end)

  it("writes through to a shared file, which it makes for the user alone", function()
    local s = map { mode = "shared", count = 3 }
    assert.equal("\0\0\0", read_file(path))
    assert.equal(s, s:fill(65):flush())
    assert.is_truthy(s:slice(2, 1):flush())
    assert.equal("AAA", read_file(path))
    if not support.is_windows then
      assert.equal("600\n", support.run({ "stat", "-c", "%a", path }).stdout)
    end
  end)

  it("grows a shared file to fit, and never cuts it", function()
    support.write_file(path, "abc")
    assert.equal("ab", map({ mode = "shared", count = 2 }):bytes())
    assert.equal("abc", read_file(path))
    assert.equal("c\0\0", map({ mode = "shared", offset = 2, count = 3 }):bytes())
    assert.equal("abc\0\0", read_file(path))
  end)

  it("takes the whole elements after any offset", function()
    support.write_file(path, ("\0"):rep(4100) .. "\1\0\2\0\3")
    assert.same({ 1, 2 }, shstore.map("int16", path, { offset = 4100 }):totable())
    assert.equal(0, #map { offset = 4105 })
  end)

  it("maps an empty file in every mode", function()
    support.write_file(path, "")
    for _, mode in ipairs { "read", "private", "shared" } do
      local s = assert(map { mode = mode })
      assert.equal("", helpers.open_elsewhere(s:flush():share()))
    end
  end)

  it("reaches past 4 GiB", function()
    local file = assert(io.open(path, "wb"))
    file:seek("set", 2 ^ 32 + 4)
    file:write "z"
    file:close()
    assert.equal(122, map()[2 ^ 32 + 5])
    assert.equal("0 122", helpers.open_elsewhere(map({ offset = 2 ^ 32 + 3 }):share()))
  end)

  it("makes an empty file when it is shared with no count", function()
    assert.equal(0, #map { mode = "shared" })
    assert.equal("", read_file(path))
  end)

  it("makes no file to read, to fail on, or with create = false", function()
    assert_fails("EINVAL", "too short", map { mode = "shared", offset = 1 })
    assert_fails("ENOENT", "data", map { mode = "shared", count = 1, create = false })
    assert_fails("ENOENT", "data", map { count = 1 })
    assert.same({}, support.list_directory(directory))
  end)

  it("insists on a new file with exclusive", function()
    map({ mode = "shared", count = 1, exclusive = true }):fill(65)
    assert_fails("EEXIST", "data", map { mode = "shared", count = 2, exclusive = true })
    assert.equal("A", read_file(path))
  end)

  it("removes the path with unlink, and is then shared by descriptor", function()
    local s = map({ mode = "shared", count = 2, unlink = true }):fill(7)
    assert.equal("fd", s:sharing())
    assert.equal("7 7", helpers.open_elsewhere(s:share()))
    if support.is_windows then
      -- The file goes only with its last handle.
      s:release()
      support.collect()
    end
    assert.same({}, support.list_directory(directory))
  end)

  it("keeps a descriptor only with keep_fd", function()
    support.write_file(path, "abc")
    for _, mode in ipairs { "read", "private", "shared" } do
      local before = support.count_descriptors()
      local plain, kept = map { mode = mode }, map { mode = mode, keep_fd = true }
      assert.equal(before + 1, support.count_descriptors())
      assert.matches("/data$", support.descriptors()[kept:fd()])
      assert.has_error(function()
        plain:fd()
      end)
      kept:release()
    end
  end)

  it("cannot be resized", function()
    assert.error_matches(function()
      map({ mode = "shared", count = 1 }):resize(2)
    end, "mapping")
  end)

  it("leaves other mappings on the file when one moves", function()
    local moved, stays = map { mode = "shared", count = 1 }, map { mode = "shared" }
    moved:share "heap"
    moved[1], stays[1] = 66, 65
    assert.same({ "A", "B" }, { read_file(path), moved:bytes() })
  end)

  it("refuses a file that is too short, and what is no file", function()
    support.write_file(path, "abc")
    assert_fails("EINVAL", "3 bytes where 4", map { count = 4 })
    assert_fails("EINVAL", "too short", map { mode = "private", offset = 1, count = 3 })
    assert_fails("EINVAL", "too short", map { mode = "shared", offset = 4 })
    assert_fails("ENAMETOOLONG", "too long", shstore.map("uint8", ("x"):rep(5000)))
    if support.is_windows then
      assert_fails("EISDIR", "directory", shstore.map("uint8", directory))
      return assert_fails("ENODEV", "not a regular file", shstore.map("uint8", "NUL"))
    end
    assert_fails("EISDIR", "not a regular file", shstore.map("uint8", directory))
    support.start({ "mkfifo", directory .. "/fifo" }):get()
    assert_fails("ENODEV", "not a regular file", shstore.map("uint8", directory .. "/fifo"))
  end)

  it("raises at the caller's line for misuse", function()
    for pattern, arguments in pairs {
      ["path must be"] = { "int8" },
      ["mode must be"] = { "int8", path, { mode = "rw" } },
      ["needs a mode"] = { "int8", 0 },
      ["count"] = { "int8", path, { count = 1.5 } },
      ["offset"] = { "int8", path, { offset = -1 } },
      ["multiple of the element size"] = { "int32", path, { offset = 2 } },
      ["unknown option"] = { "int8", path, { size = 2 } },
      ["exclusive"] = { "int8", path, { exclusive = true } },
      ["need a path"] = { "int8", 0, { mode = "read", unlink = true } },
    } do
      local _, problem = pcall(function()
        shstore.map(unpack(arguments))
      end)
      assert.matches("map_spec.lua:%d+: .*" .. pattern, problem)
    end
  end)
end)

describe("map on a small disk", function()
  local function on_small_disk(work)
    support.fork(work, { tmpfs = { [directory] = 8 * 2 ^ 20 } }):get()
  end

  it("refuses a new file that does not fit, and leaves none", function()
    on_small_disk(function()
      for _, count in ipairs { 2 ^ 25, 2 ^ 50 } do
        local needs = ("needs %.0f bytes.*8388608 free"):format(count)
        assert_fails("ENOSPC", needs, map { mode = "shared", count = count })
        assert.same({}, support.list_directory(directory))
      end
    end)
  end)

  it("leaves a file that cannot grow as it was", function()
    on_small_disk(function()
      support.write_file(path, "abc")
      assert_fails("ENOSPC", "no space", map { mode = "shared", count = 2 ^ 25, unlink = true })
      assert.equal("abc", read_file(path))
    end)
  end)

  it("refuses to write to holes that could not be filled", function()
    on_small_disk(function()
      support.start({ "truncate", "-s", "32M", path }):get()
      assert_fails("ENOSPC", "no space", map { mode = "shared" })
    end)
  end)
end)

describe("map of a descriptor", function()
  it("takes a duplicate, and is shared by descriptor", function()
    local fd = helpers.open_descriptor(support.write_file(path, "abc"), "rw")
    local s = assert(shstore.map("uint8", fd, { mode = "shared", count = 4 }))
    assert.equal("fd", s:sharing())
    assert.is_true(support.is_windows or fd ~= s:fd())
    helpers.start("shstore.open(...)[4] = 100", { args = { s:share() } }):get()
    s:release()
    assert.equal("abcd", read_file(path))
    assert.equal("abcd", require("spec.support.posix").contents(fd))
  end)

  it("needs the access that its mode does, though the file is mapped already", function()
    local held = map { mode = "shared", count = 1 }
    local reader, writer = helpers.open_descriptor(path, "r"), helpers.open_descriptor(path, "w")
    assert_fails("EACCES", "writing", shstore.map("uint8", reader, { mode = "shared" }))
    assert_fails("EACCES", "reading", shstore.map("uint8", writer, { mode = "read" }))
    assert_fails("EBADF", "descriptor 999", shstore.map("uint8", 999, { mode = "read" }))
    assert.is_true(held == shstore.map("uint8", reader, { mode = "read" }))
  end)
end)

describe("map of a shared-memory name", function()
  local function map_shm(name, count)
    return shstore.map("uint8", name, { shm = true, mode = "shared", count = count })
  end

  it("has no header, and goes when its creator lets go", function()
    local name = support.unique_name()
    local creator = map_shm(name, 2):fill(65)
    local source = "shstore.map('uint8', ..., { shm = true, mode = 'shared' })[2] = 66"
    helpers.start(source, { args = { "/" .. name } }):get()
    support
      .fork(function()
        creator:release()
      end)
      :get()
    local guest = map_shm(name)
    assert.equal("AB", read_file("/dev/shm/" .. name))
    creator:release()
    assert.is_nil(read_file("/dev/shm/" .. name))
    assert.equal("AB", guest:bytes())
  end)

  it("does not take with it another object of that name", function()
    local name = support.unique_name()
    local first = map_shm(name, 1)
    os.remove("/dev/shm/" .. name)
    local second = map_shm(name, 2)
    first:release()
    assert.equal("\0\0", read_file("/dev/shm/" .. name))
    second:release()
  end)

  it("is held by a message after its creator lets go", function()
    local s = map_shm(support.unique_name(), 2):fill(65)
    local message = shstore.encode(s)
    s:release()
    local source = "io.write(shstore.decode(io.read '*a'):bytes())"
    assert.equal("AA", helpers.start(source, { stdin = message }):get())
  end)

  it("refuses a bad name", function()
    assert_fails("EINVAL", "slash", map_shm("a/b", 1))
    assert_fails("EINVAL", "empty", map_shm("/", 1))
    assert_fails("ENAMETOOLONG", "255", map_shm(("x"):rep(256), 1))
  end)

  it("refuses another user's object", function()
    local name, made, done = support.unique_name(), support.event(), support.event()
    local owner = support.fork(function()
      local s = assert(map_shm(name, 1))
      made:set()
      done:wait()
      s:release()
    end, { uid = 65534 })
    made:wait()
    assert_fails("EACCES", "another user", map_shm(name))
    done:set()
    owner:get()
  end)
end)

describe("a file that is mapped already", function()
  local function mappings()
    return support.count_mappings "/data"
  end

  it("is not mapped again, whether by path, descriptor, handle or message", function()
    local s = map { mode = "shared", count = 3 * 4096 }
    local fd = helpers.open_descriptor(path, "rw")
    local again = {
      map { mode = "shared" },
      map(),
      shstore.map("uint8", directory .. "/./data"),
      shstore.map("uint8", fd, { mode = "shared" }),
      shstore.open(s:share()),
      shstore.decode(shstore.encode(s)),
    }
    local part = map { offset = 5000, count = 10 }
    assert.equal(1, mappings())
    for i = 1, 6 do
      assert.is_true(again[i] == s)
    end
    assert.is_true(part == s:slice(5001, 10))
  end)

  it("stays mapped for a part when the whole is released", function()
    local whole = map({ mode = "shared", count = 8192 }):fill(7)
    local part = map { offset = 8000 }
    whole:release()
    assert.equal(7, part[192])
    part:release()
    assert.equal(0, mappings())
  end)

  it("is mapped once more when it has grown, and both see the same bytes", function()
    local small = map { mode = "shared", count = 10 }
    local large = map { mode = "shared", count = 10000 }
    large[1], large[10000] = 1, 2
    assert.same({ 1, 2 }, { small[1], map()[10000] })
    assert.is_true(small == shstore.open(small:share()))
    assert.equal(2, mappings())
  end)

  it("is not mapped again for writing after reading, nor for another range", function()
    support.write_file(path, ("a"):rep(5 * 4096))
    local reader = map { offset = 2 * 4096, count = 2 }
    local writer = map { mode = "shared" }
    writer[2 * 4096 + 1] = 98
    assert.equal("ba", reader:bytes())
    assert.error_matches(function()
      reader[1] = 0
    end, "read%-only")
    assert.equal(1, mappings())
    assert.is_true(reader == writer:slice(2 * 4096 + 1, 2))
  end)

  it("takes addresses for no more than the range when they are limited", function()
    local source = "print(#assert(shstore.map('uint8', ..., { offset = 2 ^ 32, count = 1 })))"
    map { mode = "shared", offset = 2 ^ 32, count = 1 }
    local child = helpers.start(source, { args = { path }, limits = { as = 2 ^ 31 } })
    assert.equal("1\n", child:get())
  end)
end)

describe("the handle of a mapping", function()
  it("outlives its issuer and its working directory", function()
    local source =
      "print(shstore.map('uint8', 'data', { mode = 'shared', count = 2 }):fill(7):share())"
    local handle = helpers.start(source, { cwd = directory }):get()
    assert.same({ 7, 7 }, shstore.open(handle):totable())
  end)

  it("of a file that is only read opens read-only", function()
    local handle = shstore.map("uint8", support.write_file(path, "a")):share()
    local outcome = helpers.start("shstore.open(...)[1] = 0", { args = { handle } }):wait()
    assert.matches("read%-only", outcome.stderr)
  end)

  it("is stale when the file is removed, though this process still maps it", function()
    support.require_linux "removing a mapped file"
    local s = map { mode = "shared", count = 1 }
    os.remove(path)
    assert_fails("ESTALE", "removed", shstore.open(s:share()))
    assert.is_true(s == shstore.decode(shstore.encode(s)))
  end)

  it("is stale when the file is replaced, even at once and with its inode", function()
    support.require_linux "under wine, a file id that is never reused"
    for _ = 1, 200 do
      local s = shstore.map("uint8", support.write_file(path, "old"))
      local handle = s:share()
      s:release()
      os.remove(path)
      local successor = shstore.map("uint8", support.write_file(path, "new"))
      assert_fails("ESTALE", "replaced", shstore.open(handle))
      successor:release()
      os.remove(path)
    end
  end)

  it("is stale when the file has been cut", function()
    local s = map { mode = "shared", count = 10000 }
    local handle = s:share()
    s:release()
    support.write_file(path, "abc")
    assert_fails("ESTALE", "cut.* 3 bytes", shstore.open(handle))
  end)
end)

describe("a range that no file can have", function()
  it("raises, and makes no file", function()
    local file = support.tmpdir() .. "/huge"
    local options = { mode = "shared", count = 2 ^ 53 }
    assert.matches("bad 'count'", support.error_of(shstore.map, "int64", file, options))
    assert.is_nil(read_file(file))
  end)
end)
