local helpers = require "spec.files.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local C, assert_fails, file_of, raw = posix.C, support.assert_fails, helpers.file_of, helpers.raw

local function counting(count)
  local storage = shstore.new("int32", count)
  for i = 1, count do
    storage[i] = i
  end
  return storage
end

local function new_fifo()
  local path = support.tmpdir() .. "/fifo"
  support.start({ "mkfifo", path }):get()
  return path
end

local function shell(command, ...)
  return support.start { "sh", "-c", command, "sh", ... }
end

local function open_pipe(script, mode)
  if support.is_windows then
    local binary = "local f = require 'ffi' f.cdef 'int _setmode(int, int)' "
      .. "f.C._setmode(0, 0x8000) f.C._setmode(1, 0x8000) "
    script, mode = binary .. script, mode .. "b"
  end
  return assert(io.popen(('%s -e "%s"'):format(support.luajit, script), mode))
end

describe("a Lua file", function()
  local first, second = { 1, 2, 3 }, counting(5000):totable()
  local mixed = "one\n" .. raw("int32_t", first) .. raw("int32_t", second) .. "two\n"

  local function write_mixed(file)
    assert(file:write "one\n")
    assert(shstore.from("int32", first):write(file))
    assert(shstore.from("int32", second):write(file))
    assert(file:write "two\n")
  end

  local function read_mixed(file)
    assert.equal("one", file:read())
    assert.same(first, assert(shstore.read("int32", file)):totable())
    assert.equal("", file:read(0))
    assert.same(second, assert(shstore.read("int32", file)):totable())
    assert.equal("two", file:read())
    assert_fails("ENODATA", "end of file", shstore.read("int32", file))
  end

  it("mixes storages with its own reads, writes and seeks, however it is buffered", function()
    -- Wine's ftell overlooks a byte that was pushed back on an unbuffered file.
    for _, buffering in ipairs { "full", "line", not support.is_windows and "no" or nil } do
      local path = support.tmpdir() .. "/a"
      local file = assert(io.open(path, "w+b"))
      file:setvbuf(buffering)
      file:seek "set"
      write_mixed(file)
      assert.equal(#mixed, file:seek())
      file:seek "set"
      read_mixed(file)
      file:seek("set", 4)
      assert(shstore.read("int32", file))
      assert.equal(24, file:seek())
      file:seek "set"
      file:read()
      assert(shstore.from("int32", { 7, 8, 9 }):write(file))
      file:seek("cur", -20)
      assert.same({ 7, 8, 9 }, shstore.read("int32", file):totable())
      file:close()
      assert.equal(mixed:sub(25), support.read_file(path):sub(25))
    end
  end)

  it("does so on a pipe", function()
    local path = support.tmpdir() .. "/a"
    local output = open_pipe(("io.open('%s', 'wb'):write(io.read '*a')"):format(path), "w")
    write_mixed(output)
    output:close()
    assert.equal(mixed, support.read_file(path))
    local input = open_pipe(("io.write(io.open('%s', 'rb'):read '*a')"):format(path), "r")
    read_mixed(input)
    input:close()
  end)

  it("is appended to, and refused when it is open the other way", function()
    local path, storage = file_of "x", shstore.from("uint8", { 5 })
    local appending, reading = assert(io.open(path, "ab")), assert(io.open(path, "rb"))
    assert(storage:write(appending))
    assert_fails("EBADF", "cannot write", storage:write(reading))
    assert_fails("EBADF", "cannot read", shstore.read("uint8", appending))
    appending:close()
    reading:close()
    assert.equal("x" .. raw("uint8_t", { 5 }), support.read_file(path))
  end)
end)

describe("a descriptor", function()
  for kind, flags in pairs { blocking = 0, ["non-blocking"] = 0x800 } do
    it("carries large storages one after another through a " .. kind .. " pipe", function()
      local ends, large = require("ffi").new "int[2]", counting(5e6)
      assert.equal(0, C.pipe2(ends, flags))
      local child = support.fork(function()
        assert(large:write(ends[1]))
        assert(large:save(ends[1]))
        posix.write(ends[1], "rest")
      end)
      C.close(ends[1])
      assert(large:bytes() == assert(shstore.read("int32", ends[0])):bytes())
      assert(large:bytes() == assert(shstore.load(ends[0])):bytes())
      child:get()
      assert.equal("rest", posix.read(ends[0]))
      C.close(ends[0])
    end)
  end

  it("is read when the bytes come one at a time", function()
    local child = support.start [[
      print "ready" print(unpack(assert(require("shstore").read("int16", 0)):totable()))]]
    child:read_line()
    for byte in raw("int16_t", { 300, -4 }):gmatch "." do
      support.wait_state(child.pid, "S")
      child:write(byte)
    end
    assert.equal("300\t-4\n", child:get())
  end)

  it("is refused at once when it is closed or is the wrong end of a pipe", function()
    local reader, writer = posix.pipe()
    assert_fails("EBADF", "descriptor " .. writer, shstore.read("uint8", writer))
    assert_fails("EBADF", "descriptor " .. reader, counting(1):write(reader))
    C.close(reader)
    C.close(writer)
    assert_fails("EBADF", "cannot read", shstore.read("uint8", reader))
  end)

  it("gives EPIPE and no signal when the reader has left, or leaves midway", function()
    support.require_linux "SIGPIPE"
    local child = support.fork(function()
      C.signal(posix.SIGNALS.PIPE, nil)
      local reader, writer = posix.pipe()
      C.close(reader)
      assert_fails("EPIPE", "cannot write", counting(1):write(writer))
      local file = assert(io.popen("head -c 100000 >/dev/null", "w"))
      assert_fails("EPIPE", "cannot write", counting(1e6):save(file))
      file:write "buffered"
      assert_fails("EPIPE", "cannot write", counting(1):write(file))
      file:close()
      return support.read_file("/proc/self/status"):match "SigPnd:%s*(%x+).*SigBlk:%s*(%x+)"
    end)
    assert.same({ ("0"):rep(16), ("0"):rep(16) }, { child:get() })
  end)
end)

describe("a path", function()
  it("that cannot be opened gives its cause", function()
    local directory, storage = support.tmpdir(), counting(1)
    assert_fails("ENOENT", "/absent: cannot read", shstore.read("int32", directory .. "/absent"))
    assert_fails("ENOENT", "/absent/a: cannot write", storage:write(directory .. "/absent/a"))
    assert_fails("ENOENT", "cannot write", storage:write "")
    assert_fails("EISDIR", "directory", shstore.load(directory))
    assert_fails("EISDIR", "directory", storage:save(directory))
    assert_fails("EISDIR", "directory", storage:save(directory .. "/"))
    assert_fails("ENAMETOOLONG", "too long", storage:save(directory .. "/" .. ("x"):rep(256)))
    assert_fails("ENAMETOOLONG", "too long", storage:save(("x/"):rep(3000)))
    assert(storage:save(directory .. "/" .. ("x"):rep(255)))
  end)

  it("may be relative, and is made as the umask says", function()
    local directory = support.tmpdir()
    local script = [[cd "$1" && umask 027 && "$2" -e 'require("shstore").new("int8", 1):save "a"']]
    assert.equal("640\n", shell(script .. " && stat -c %a a", directory, support.luajit):get())
  end)

  it("is replaced whole, keeping its permissions and the links that lead to it", function()
    local directory = support.tmpdir()
    local setup = "cd $1 && mkdir d && ln -s d/b a && ln -s ../c d/b && ln -s loop loop"
    shell(setup, directory):get()
    assert(counting(2):write(directory .. "/a"))
    shell("chmod 604 $1/c", directory):get()
    local old = assert(io.open(directory .. "/c", "rb"))
    assert(counting(3):write(directory .. "/a"))
    assert.equal(raw("int32_t", { 1, 2 }), old:read "*a")
    old:close()
    assert.equal(raw("int32_t", { 1, 2, 3 }), support.read_file(directory .. "/c"))
    assert.equal("604\n", shell("stat -c %a $1/c", directory):get())
    assert_fails("ELOOP", "symbolic links", counting(1):write(directory .. "/loop"))
    assert.same({ "a", "c", "d", "loop" }, support.list_directory(directory))
  end)

  it("is not replaced when it is read-only", function()
    local child = support.fork(function()
      support.write_file("a", "kept")
      shell("chmod 444 a"):get()
      assert_fails("EACCES", "cannot write", shstore.new("int8", 1, { shared = false }):save "a")
      return support.read_file "a"
    end, { cwd = shell("chmod 777 $1 && printf $1", support.tmpdir()):get(), uid = 65534 })
    assert.equal("kept", child:get())
  end)

  it("keeps its old contents when the disk fills", function()
    local directory = support.tmpdir()
    local child = support.fork(function()
      local path = support.write_file(directory .. "/a", "kept")
      assert_fails("ENOSPC", "No space", counting(1e6):save(path))
      assert_fails("ENOSPC", "No space", counting(1e6):write(path .. "2"))
      return support.read_file(path), support.list_directory(directory)
    end, { tmpfs = { [directory] = 2 ^ 20 } })
    assert.same({ "kept", { "a" } }, { child:get() })
  end)

  it("gives EFBIG and no signal past the limit on file sizes", function()
    local path, storage = file_of "kept", counting(1e5)
    local child = support.fork(function()
      assert_fails("EFBIG", "ulimit %-f", storage:save(path))
    end, { limits = { fsize = 65536 } })
    child:get()
    assert.equal("kept", support.read_file(path))
  end)

  it("that is a FIFO is used in place, whichever end comes first", function()
    local path = new_fifo()
    local function write()
      assert(counting(3):save(path))
    end
    local function read()
      assert.same({ 1, 2, 3 }, assert(shstore.load(path)):totable())
    end
    for first, second in pairs { [write] = read, [read] = write } do
      local child = support.fork(first)
      support.wait_state(child.pid, "S")
      second()
      child:get()
    end
  end)

  it("that stands for a descriptor is written through it", function()
    local path = file_of ""
    local script =
      [[exec 3<"$1"; "$2" -e 'require("shstore").from("int8", {65}):write "/dev/stdout"' \
      >"$1"; cat <&3]]
    assert.equal(raw("int8_t", { 65 }), shell(script, path, support.luajit):get())
  end)
end)

describe("one Ctrl-C", function()
  for what, call in pairs {
    ["a read from a silent descriptor"] = "shstore.read('uint8', 0)",
    ["a load from a silent Lua file"] = "shstore.load(io.stdin)",
    ["a write to a full pipe"] = "shstore.new('uint8', 1e7):write(select(2, posix.pipe()))",
    ["a save to a full Lua file"] = "shstore.new('uint8', 1e7):save(io.open(fifo, 'r+'))",
    ["the wait for a FIFO's writer"] = "shstore.load(fifo)",
    ["the wait for a FIFO's reader"] = "shstore.new('uint8', 1):save(fifo)",
  } do
    it("interrupts " .. what, function()
      local script = [[
        local shstore, posix, fifo = require "shstore", require "spec.support.posix", ...
        print(pcall(function() print "ready" %s end))]]
      local child = support.start(script:format(call), { args = { new_fifo() } })
      child:read_line()
      support.wait_state(child.pid, "S")
      assert.matches("^false\t.*interrupted", child:kill("INT"):read_line())
      child:get()
    end)
  end

  it("interrupts a compiled loop of reads", function()
    local child = support.start [[
      local shstore = require "shstore"
      print(pcall(function()
        for i = 1, math.huge do
          shstore.read("uint8", 0)
          if i == 1000 then print "ready" end
        end
      end))]]
    child:write(raw("uint8_t", { 1 }):rep(1200)):read_line()
    support.wait_state(child.pid, "S")
    assert.matches("^false\t.*interrupted", child:kill("INT"):read_line())
    child:get()
  end)

  it("is told from other signals, after which a read goes on", function()
    local child = support.start [[
      local ffi, posix = require "ffi", require "spec.support.posix"
      posix.C.signal(posix.SIGNALS.USR1, ffi.cast("void *", posix.C.getpid))
      print "ready" print(assert(require("shstore").read("uint8", 0))[1])]]
    child:read_line()
    for byte in raw("uint8_t", { 42 }):gmatch "." do
      support.wait_state(child.pid, "S")
      child:kill("USR1"):write(byte)
    end
    assert.equal("42\n", child:get())
  end)
end)

describe("a debug hook, as a signal handler sets,", function()
  --- Saves, and runs `action` from a hook some way into that.
  local function save_and(action, storage, file)
    -- Looking up a method, or a global under busted, makes calls that would be counted.
    local calls, save, protected = 0, storage.save, pcall
    debug.sethook(function()
      calls = calls + 1
      if calls == 6 then
        action()
      end
    end, "c")
    local results = { protected(save, storage, file) }
    debug.sethook()
    assert(calls >= 6, "the hook did not run")
    return unpack(results, 1, 4)
  end

  it("can raise, which leaves the old file and nothing else", function()
    local path = file_of "kept"
    local ok, problem = save_and(function()
      error "enough"
    end, counting(4e6), path)
    assert.is_false(ok)
    assert.matches("enough", problem)
    assert.equal("kept", support.read_file(path))
    assert.same({ "array" }, support.list_directory(path:match "(.*)/"))
  end)

  it("can move and release the storage that is being saved", function()
    local path, original = file_of "", counting(1e7)
    local storage = original:clone { shared = false }
    local _, saved = save_and(function()
      storage:share()
      storage:release()
    end, storage, path)
    assert(rawequal(storage, saved))
    assert(original:bytes() == shstore.load(path):bytes())
  end)

  it("can close the file, which ends the call", function()
    local file = assert(io.open(file_of "", "wb"))
    assert_fails(
      "EINTR",
      "cannot write: the file was closed",
      select(
        2,
        save_and(function()
          file:close()
        end, counting(4e6), file)
      )
    )
  end)
end)
