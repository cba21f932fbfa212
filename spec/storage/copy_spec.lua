local ffi = require "ffi"
local helpers = require "spec.storage.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"
local refuses, sequence = helpers.refuses_call, support.sequence

describe("copy", function()
  it("converts between any two types, with a scale, a bias or both", function()
    for _, from in ipairs(helpers.TYPES) do
      for _, to in ipairs(helpers.TYPES) do
        local source, s = shstore.from(from, { 0, 3, 40 }), shstore.new(to, { 3, 1 })
        assert.same({ 0, 3, 40 }, s:copy(source):totable())
        assert.same({ 0, 6, 80 }, s:copy(source, 2):totable())
        assert.same({ 1, 4, 41 }, s:copy(source, nil, 1):totable())
        assert.same({ 1, 7, 81 }, s:copy(source, 2, 1):totable())
      end
    end
  end)

  it("saturates, turns NaN into 0, and keeps 64-bit integers whole", function()
    local floats = shstore.from("float64", { -1e9, 1e9, 0 / 0, -1.9 })
    assert.same({ -128, 127, 0, -1 }, shstore.new("int8", 4):copy(floats):totable())
    local wide = shstore.new("uint64", 1):copy(shstore.from("int64", { int64(2) ^ 62 + 1 }))
    assert.is_true(wide[1] == uint64(2) ^ 62 + 1)
  end)

  it("gives the same result however the two overlap", function()
    local COUNT = 3000
    for _, types in ipairs { { "int16", "int16" }, { "int32", "int16" }, { "uint8", "int32" } } do
      for _, shift in ipairs { -2000, -4, 0, 4, 2000 } do
        for _, scale in ipairs { false, 2 } do
          local bytes = shstore.from("int16", sequence(4 * COUNT))
          local function view(name, offset)
            return bytes:reinterpret("uint8"):slice(offset + 1):reinterpret(name):slice(1, COUNT)
          end
          local to, from = view(types[1], 4000 + shift), view(types[2], 4000)
          local expected = to:clone():copy(from, scale or nil):bytes()
          assert.is_true(expected == to:copy(from, scale or nil):bytes())
        end
      end
    end
  end)

  it("is safe between two mappings of one file", function()
    local path, count = support.tmpdir() .. "/mapped", 100000
    local from = assert(shstore.map("int32", path, { mode = "shared", count = count }))
    local to = assert(shstore.map("int32", path, { mode = "shared", count = count, offset = 8192 }))
    local expected = from:copy(shstore.from("int32", sequence(count))):bytes()
    assert.is_true(expected == to:copy(from):bytes())
  end)

  it("refuses what does not match, and changes nothing", function()
    local s = shstore.from("int8", { 1, 2 })
    refuses("src has 3 elements", s.copy, s, shstore.new("int8", 3))
    refuses("src must be a storage", s.copy, s, { 3, 4 })
    refuses("src must be a storage, got a channel", s.copy, s, shstore.channel())
    refuses("scale must be a number", s.copy, s, s, "2")
    refuses("bias must be a number", s.copy, s, s, 2, false)
    assert.same({ 1, 2 }, s:totable())
  end)
end)

describe("gather", function()
  local function new_source()
    return shstore.from("uint8", { { 1, 2 }, { 3, 4 }, { 5, 6 } })
  end

  it("takes rows by a table or by any integer storage", function()
    local s = shstore.new("float32", { 3, 2 })
    assert.same({ 5, 6, 1, 2, 5, 6 }, s:gather(new_source(), { 3, 1, 3 }):totable())
    for _, name in ipairs(helpers.INTEGER_TYPES) do
      s:fill(0):gather(new_source(), shstore.from(name, { 2, 2, 1 }), 0.5, 1)
      assert.same({ 2.5, 3, 2.5, 3, 1.5, 2 }, s:totable())
    end
  end)

  it("permutes a storage in place, even by itself", function()
    local s = new_source()
    assert.same({ 5, 6, 3, 4, 1, 2 }, s:gather(s, { 3, 2, 1 }):totable())
    local rotation = shstore.from("int64", sequence(2000))
    rotation:copy(rotation, 1, 1)[2000] = 1
    rotation:gather(rotation, rotation)
    assert.same({ 3, 1, 2 }, { rotation[1], rotation[1999], rotation[2000] })
  end)

  it("gives the same values in a destination too large for the cache", function()
    local length, rows = 3 * 2 ^ 20 + 1, { 2, 1, 2 }
    local source = shstore.new("uint8", { 2, length })
    for i = 1, #source do
      source[i] = i % 251
    end
    local gathered = shstore.new("float32", { 3, length }):gather(source, rows, 0.5, 1)
    local copied = shstore.new("float64", { 2, length }):copy(source, 0.5, 1)
    for k, row in ipairs(rows) do
      local expected = shstore.new("float32", length):copy(source:row(row), 0.5, 1)
      assert.is_true(gathered:row(k):bytes() == expected:bytes())
      assert.is_true(expected:clone():copy(copied:row(row)):bytes() == expected:bytes())
    end
  end)

  it("takes no rows, and empty ones", function()
    assert.equal(0, #shstore.new("int8", { 0, 2 }):gather(new_source(), {}))
    assert.equal(0, #shstore.new("int8", { 2, 0 }):gather(shstore.new("int16", { 3, 0 }), { 3, 1 }))
  end)

  it("checks every row before it writes any", function()
    local s, source = shstore.new("uint8", { 2, 2 }), new_source()
    refuses("rows[2] is out of range", s.gather, s, source, { 1, 4 })
    refuses("rows[2] is out of range", s.gather, s, source, shstore.from("int8", { 1, 0 }))
    refuses(
      "rows[2] is out of range",
      s.gather,
      s,
      source,
      shstore.from("uint64", { 1, -uint64(1) })
    )
    refuses("rows must be an integer", s.gather, s, source, { 1, 1.5 })
    refuses("rows must have an integer type", s.gather, s, source, shstore.new("float32", 2))
    refuses("rows must be a table", s.gather, s, source, 1)
    refuses("rows has 1 entries", s.gather, s, source, { 1 })
    refuses("row sizes differ", s.gather, s, source:reshape(6), { 1, 2 })
    assert.same({ 0, 0, 0, 0 }, s:totable())
  end)
end)
