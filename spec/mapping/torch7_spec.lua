local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

describe("Torch7's constructors", function()
  it("make an empty storage, one of a size, or one from a table", function()
    for name, element_type in pairs {
      Byte = "uint8",
      Char = "int8",
      Short = "int16",
      Int = "int32",
      Long = "int64",
      Half = "float16",
      Float = "float32",
      Double = "float64",
    } do
      local make = shstore[name .. "Storage"]
      assert.same({ element_type, 0 }, { make():type(), #make() })
      assert.same({ 0, 0 }, make(2):totable())
      assert.same({ 1, 2, 3 }, make({ 1, 2, 3 }):totable())
    end
  end)

  it("make a view, counting in elements whatever the shape", function()
    local s = shstore.from("int32", { { 1, 2, 3 }, { 4, 5, 6 } })
    assert.is_true(s == shstore.IntStorage(s))
    assert.same({ 5, 6 }, shstore.IntStorage(s, 5):totable())
    shstore.IntStorage(s, 3, 2):fill(0)
    assert.same({ 1, 2, 0, 0, 5, 6 }, s:totable())
  end)

  it("map a file privately, or shared", function()
    local path = support.write_file(support.tmpdir() .. "/data", "abc")
    assert.equal("AAA", shstore.ByteStorage(path):fill(65):bytes())
    assert.equal("ab", shstore.ByteStorage(path, false, 2):bytes())
    shstore.ByteStorage(path, true, 0)[1] = 65
    shstore.ByteStorage(path, true, 4)[4] = 100
    assert.equal("Abcd", support.read_file(path))
  end)

  it("map a shared-memory name", function()
    local name = support.unique_name()
    local s = shstore.ByteStorage(name, true, 2, true):fill(65)
    assert.equal("AA", support.read_file("/dev/shm/" .. name))
    assert.is_true(s == shstore.ByteStorage(name, true, 0, true))
  end)

  it("borrow memory at an address", function()
    local array = ffi.new("float[2]", 1, 2)
    local address = tonumber(ffi.cast("uintptr_t", array))
    shstore.FloatStorage(2, address)[2] = 5
    assert.equal(5, array[1])
  end)

  it("raise at the caller's line on any failure", function()
    local floats = shstore.FloatStorage(3)
    for pattern, arguments in pairs {
      ["No such file"] = { support.tmpdir() .. "/missing" },
      ["shared must be a boolean"] = { "path", 1 },
      ["size"] = { -1 },
      ["a size, a table, a storage or a path"] = { true },
      ["float32, got int8"] = { shstore.CharStorage(1) },
      ["count"] = { floats, 2, 3 },
    } do
      local _, problem = pcall(function()
        shstore.FloatStorage(unpack(arguments))
      end)
      assert.matches("^[^:]*torch7_spec.lua:%d+: [^:]*.*" .. pattern, problem)
    end
  end)
end)
