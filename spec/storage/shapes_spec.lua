local ffi = require "ffi"
local helpers = require "spec.storage.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local int64, refuses_call = ffi.typeof "int64_t", helpers.refuses_call

local function counting(element_type, shape)
  local s = shstore.new(element_type, shape)
  for i = 1, #s do
    s[i] = i % 100
  end
  return s
end

--- The indices of the element that `s[flat]` is.
local function indices_of(flat, shape)
  local indices, rest = {}, flat - 1
  for dim = #shape, 1, -1 do
    indices[dim], rest = rest % shape[dim] + 1, math.floor(rest / shape[dim])
  end
  return indices
end

describe("s:at and s:put", function()
  for dims = 1, 8 do
    it("reach every element of " .. dims .. " dimensions, and nothing outside them", function()
      local shape = { unpack({ 3, 2, 4, 1, 2, 3, 2, 2 }, 1, dims) }
      local s = shstore.new("int32", shape)
      for flat = 1, #s do
        local arguments = indices_of(flat, shape)
        s[flat] = flat
        assert.equal(flat, s:at(unpack(arguments)))
        arguments[dims + 1] = -flat
        assert(rawequal(s, s:put(unpack(arguments))) and s[flat] == -flat)
      end
      for dim = 1, dims do
        for _, wrong in ipairs { 0, shape[dim] + 1, 1.5, 0 / 0, "1", true } do
          local arguments = indices_of(1, shape)
          arguments[dim], arguments[dims + 1] = wrong, 7
          refuses_call("index " .. dim, s.at, s, unpack(arguments, 1, dims))
          refuses_call("index " .. dim, s.put, s, unpack(arguments))
        end
      end
      assert.equal(-1, s[1])
    end)
  end

  it("convert as s[i] does, in every type and in a view", function()
    for _, element_type in ipairs(helpers.TYPES) do
      local s = counting(element_type, { 4, 5 })
      assert.equal(13, s:slice(3):put(2, 1, 42):at(1, 3))
      assert.equal(42, s[16])
    end
    local largest = int64(2) ^ 63 - 1
    local wide = shstore.new("int64", { 1, 2 }):put(int64(1), ffi.new("uint64_t", 2), largest)
    assert(wide:at(1, int64(2)) == largest and wide:at(1, 2) == wide[2])
  end)

  it("refuse a wrong count of indices, a wrong value, and what may not be written", function()
    local s = counting("uint8", { 2, 3 })
    refuses_call("one index for each dimension: got 1, expected 2", s.at, s, 1)
    refuses_call("got 3, expected 2", s.at, s, 1, 1, nil)
    refuses_call("got 0, expected 2", s.at, s)
    refuses_call("got 3, expected 2", s.put, s, 1, 1, 1, 1)
    refuses_call("put takes 3 arguments", s.put, s, 1, 1)
    refuses_call("put takes 3 arguments", s.put, s)
    refuses_call("value is out of range for uint8", s.put, s, 1, 1, 256)
    refuses_call("value must be a number", s.put, s, 1, 1, nil)
    refuses_call("read-only", s.put, s:readonly(), 1, 1, 9)
    refuses_call("there are none", s.at, shstore.new("uint8", { 2, 0 }), 1, 1)
    refuses_call("self must be a storage", s.at, 1, 1)
    assert.same({ 1, 2, 3, 4, 5, 6 }, s:totable())
    s:release()
    for _, method in ipairs { "at", "put", "dim", "ipairs" } do
      refuses_call("released", s[method], s, 1, 1)
    end
  end)

  it("see zeros in a large new storage", function()
    shstore.new("uint8", 2 ^ 24):fill(9):release()
    local s = shstore.new("uint8", { 2 ^ 12, 2 ^ 12 })
    assert.same({ 0, 0 }, { s:put(1, 1, 5):at(1, 2), s:at(2 ^ 12, 2 ^ 12) })
  end)

  it("see what was written through a view of another type, in a compiled loop", function()
    local floats = shstore.new("float32", { 1, 1 })
    local bits = floats:reinterpret "int32"
    for i = 1, 1000 do
      floats:put(1, 1, 1)
      bits:put(1, 1, 0x40000000 + i % 2 * 0x400000)
      assert(floats:at(1, 1) == 2 + i % 2)
    end
  end)
end)

describe("a loop compiles, and makes no object,", function()
  local LOOPS = {
    "for i = 1, 5000 do sum = sum + flat:at(i) end",
    "for i = 1, 5000 do sum = sum + grid:at(2, i) + grid:dim() end",
    "for i = 1, 5000 do grid:put(1, i, grid:at(2, i)) end",
    "for i = 1, 5000 do deep:put(1, 1, 1, 1, 1, 1, 2, i, deep:at(1, 1, 1, 1, 1, 1, 1, i)) end",
    "for _, value in flat:ipairs() do sum = sum + value end",
  }
  for _, loop in ipairs(LOOPS) do
    it("over " .. loop, function()
      for _, element_type in ipairs { "uint8", "int64", "float16", "float32" } do
        local grid = counting(element_type, { 2, 5000 })
        local source = "local flat, grid, deep = ... return function() local sum = 0 %s end"
        local run = assert(load(source:format(loop)))(
          grid:reshape(-1),
          grid,
          grid:reshape { 1, 1, 1, 1, 1, 1, 2, -1 }
        )
        support.assert_compiled(run)
        collectgarbage "stop"
        local before = collectgarbage "count"
        run()
        local kibibytes = collectgarbage "count" - before
        collectgarbage "restart"
        assert(kibibytes < 16, kibibytes .. " KiB were allocated")
      end
    end)
  end
end)

describe("s:dim", function()
  it("counts the dimensions, of empty storages too", function()
    local s = shstore.new("int8", { 2, 0, 3 })
    assert.same({ 3, 2, 1 }, { s:dim(), s:row(1):dim(), s:new():dim() })
  end)
end)

describe("s:ipairs", function()
  it("gives each flat index with its value", function()
    local seen = {}
    for i, value in shstore.from("int8", { { 5, 6 }, { 7, 0 } }):ipairs() do
      seen[#seen + 1] = { i, value }
    end
    assert.same({ { 1, 5 }, { 2, 6 }, { 3, 7 }, { 4, 0 } }, seen)
    for _ in shstore.new("int8", 0):ipairs() do
      error "an empty storage has no element"
    end
  end)

  it("raises when the storage is released under it", function()
    local s = shstore.new("int8", 3)
    helpers.refuses("released", function()
      for _ in s:ipairs() do
        s:release()
      end
    end)
  end)
end)

describe("s:reshape", function()
  it("works out a length of -1, and leaves the table as it was", function()
    local s, shape = counting("int8", 24), { 2, -1, int64(3) }
    assert.same({ 2, 4, 3 }, s:reshape(shape):shape())
    assert.equal(-1, shape[2])
    assert.same({ 24 }, s:reshape({ -1, 6 }):reshape(-1):shape())
    assert.same({ 0, 5 }, s:slice(1, 0):reshape({ -1, 5 }):shape())
    assert(s == s:reshape { -1 })
  end)

  it("refuses a -1 that has no answer, or many", function()
    local s = counting("int8", 24)
    refuses_call("other lengths do not divide 24", s.reshape, s, { -1, 5 })
    refuses_call("do not divide 0", s.reshape, s:slice(1, 0), { -1, 0 })
    refuses_call("only one -1", s.reshape, s, { -1, -1 })
    refuses_call("size is out of range", s.reshape, s, { -1, -2 })
    refuses_call("size must be an integer", s.reshape, s, { -1, "2" })
    refuses_call("size is out of range", shstore.new, "int8", { -1, 2 })
  end)
end)

describe("shstore._VERSION", function()
  it("is that of the header", function()
    local header = support.read_file(support.root .. "/csrc/include/shstore.h")
    assert.equal(header:match 'define SHSTORE_VERSION "(.-)"', shstore._VERSION)
  end)
end)
