local helpers = require "spec.files.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, file_of, pack, raw =
  support.assert_fails, helpers.file_of, helpers.pack, helpers.raw

describe("the raw form", function()
  it("is a little-endian count and then the elements", function()
    local path = support.tmpdir() .. "/a"
    local storage = shstore.from("int16", { { 1, -2 }, { 3, 258 } })
    assert(rawequal(storage, storage:write(path)))
    assert.equal("\4\0\0\0\0\0\0\0\1\0\254\255\3\0\2\1", support.read_file(path))
    local flat = assert(shstore.read("int16", path))
    assert.same({ 1, -2, 3, 258 }, flat:totable())
    assert.same({ 4 }, flat:shape())
  end)

  it("carries every type, empty storages and views", function()
    local path = support.tmpdir() .. "/a"
    for _, name in ipairs { "bfloat16", unpack(helpers.TYPES) } do
      local whole = shstore.from(name, { 1, 2, 3, 4 })
      for _, storage in ipairs { whole, whole:slice(2, 2):readonly(), shstore.new(name, 0) } do
        assert(storage:write(path))
        local back = assert(shstore.read(name, path))
        assert.equal(name, back:type())
        assert.same(storage:totable(), back:totable())
      end
    end
  end)

  it("is read into each kind of memory", function()
    local path = file_of(raw("float", { 1.5, 2.5 }))
    for _, method in ipairs { "heap", support.FD_OR_NAME, "name", false } do
      local storage = assert(shstore.read("float32", path, { shared = method, zero = false }))
      assert.equal(method or nil, storage:sharing())
      assert.same({ 1.5, 2.5 }, storage:totable())
    end
    assert.equal("heap", shstore.read("float32", path):sharing())
  end)

  it("gives a name its whole contents at once, and leaves a taken name alone", function()
    local name, bytes = support.unique_name(), raw("int32_t", { 7, 8 })
    local child = support.start(
      [[local s = assert(require("shstore").read("int32", 0, { name = ... }))
        print "named" io.read() s:release()]],
      { args = { name } }
    )
    child:write(bytes:sub(1, -2))
    support.wait_state(child.pid, "S")
    assert_fails("ENOENT", name:gsub("%p", "%%%0"), shstore.open(name))
    child:write(bytes:sub(-1)):read_line()
    local other = file_of(raw("int32_t", { 9 }))
    assert_fails("EEXIST", "", shstore.read("int32", other, { name = name }))
    assert.same({ 7, 8 }, shstore.open(name):totable())
    child:get()
  end)

  it("tells the end of a stream from a storage that was cut off", function()
    local bytes = raw("int32_t", { 1, 2, 3 })
    assert_fails("ENODATA", "end of file", shstore.read("int32", file_of ""))
    for length = 1, #bytes - 1 do
      assert_fails("EBADMSG", "truncated", shstore.read("int32", file_of(bytes:sub(1, length))))
      local reader, writer = posix.pipe()
      posix.write(writer, bytes:sub(1, length))
      posix.C.close(writer)
      assert_fails("EBADMSG", "truncated", shstore.read("int32", reader))
      posix.C.close(reader)
    end
  end)

  it("allocates nothing absurd for a false count, in a file or a pipe", function()
    local script = [[
      local shstore, support = require "shstore", require "spec.support"
      local before = support.memory "VmPeak"
      print(select(3, shstore.read("float64", arg[1] or 0)), support.memory "VmPeak" / before < 4)]]
    for _, count in ipairs { 2 ^ 27, 2 ^ 40, 2 ^ 53, 2 ^ 61, -1, -2 ^ 63 } do
      local bytes = pack("int64_t", { count }) .. "some data"
      assert.equal("EBADMSG\ttrue\n", support.start(script, { stdin = bytes }):get())
      assert.equal("EBADMSG\ttrue\n", support.start(script, { args = { file_of(bytes) } }):get())
    end
  end)

  it("points a .npy file to load", function()
    local path = support.tmpdir() .. "/a.npy"
    assert(shstore.new("uint8", 4):save(path))
    assert_fails("EBADMSG", "shstore%.load", shstore.read("uint8", path))
  end)

  it("raises when the storage does not fit, naming the size", function()
    local path = support.tmpdir() .. "/a"
    assert(shstore.new("uint8", 8e6):write(path))
    local outcome = support.run(
      "require('shstore').read('uint8', ...)",
      { args = { path }, env = { SHSTORE_HEAP_LIMIT = 4e6 } }
    )
    assert.matches("script:1: .*8000000", outcome.stderr)
  end)

  it("collects dropped storages to make room", function()
    local path = support.tmpdir() .. "/a"
    assert(shstore.new("uint8", 3e6):write(path))
    local script = "for _ = 1, 20 do assert(require('shstore').read('uint8', ...)) end"
    support.start(script, { args = { path }, env = { SHSTORE_HEAP_LIMIT = 5e6 } }):get()
  end)

  it("raises at the caller's line on misuse", function()
    local storage, released = shstore.new("uint8", 1), shstore.new("uint8", 1)
    local path = file_of "kept"
    local closed = assert(io.open(path))
    closed:close()
    released:release()
    for _, case in ipairs {
      { "type", shstore.read, "complex", path },
      { "file must be", shstore.read, "uint8" },
      { "closed", shstore.read, "uint8", closed },
      { "descriptor", shstore.read, "uint8", -1 },
      { "mode", shstore.read, "uint8", path, { mode = "read" } },
      { "file must be", storage.write, storage, storage },
      { "descriptor", storage.write, storage, 1.5 },
      { "path", storage.write, storage, path .. "\0x" },
      { "released", storage.write, released, path },
    } do
      local _, problem = pcall(function()
        case[2](unpack(case, 3))
      end)
      assert.matches("raw_spec.lua:%d+: .*" .. case[1], problem)
    end
    assert.equal("kept", support.read_file(path))
  end)
end)
