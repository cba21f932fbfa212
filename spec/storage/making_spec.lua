local ffi = require "ffi"
local helpers = require "spec.storage.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local refuses = helpers.refuses_call

describe("shstore.new", function()
  it("makes zeroed, aligned storages of every type by every method", function()
    for _, shared in ipairs { "heap", support.FD_OR_NAME, "name", true, false } do
      for _, name in ipairs(helpers.TYPES) do
        shstore.new(name, 6, { shared = shared }):fill(1):release()
        local s = shstore.new(name, { 2, 3 }, { shared = shared })
        assert.same({ 0, 0, 0, 0, 0, 0 }, s:totable())
        assert.same({ name, { 2, 3 }, "cpu" }, { s:type(), s:shape(), s:device() })
        assert.same({ 6, 6, 2, 3 }, { #s, s:size(), s:size(1), s:size(2) })
        assert.equal(name:match "%d+" / 8, s:element_size())
        assert.equal(6 * s:element_size(), s:nbytes())
        assert.equal(0, tonumber(ffi.cast("uintptr_t", s:data()) % 64))
        assert.equal(shared == true and "heap" or shared or nil, s:sharing())
      end
    end
  end)

  it("takes Torch7's names for types, in any case", function()
    assert.equal("int8", shstore.new("Char", 1):type())
    assert.equal("float16", shstore.new("HALF", 1):type())
  end)

  it("makes empty storages, and up to eight dimensions", function()
    assert.same({ 0, 4 }, shstore.new("int8", { 0, 4 }):shape())
    assert.equal(0, #shstore.new("int8", 0):fill(1))
    assert.equal(256, #shstore.new("int8", { 2, 2, 2, 2, 2, 2, 2, 2 }))
  end)

  it("refuses a bad type or size", function()
    refuses("type must be", shstore.new, "float128", 1)
    refuses("type must be a string", shstore.new, nil, 1)
    for _, size in ipairs { -1, 1.5, 0 / 0, math.huge, "3", true, { 2, -1 }, { 1, "2" }, {} } do
      refuses("size", shstore.new, "int8", size)
    end
    refuses("size has a nil at index 2", shstore.new, "int8", { 2, [3] = 3 })
    refuses("1 to 8 dimensions", shstore.new, "int8", support.sequence(9))
    refuses("2^53", shstore.new, "int64", { 2 ^ 40, 2 ^ 40 })
  end)

  it("refuses options that are unknown or at odds", function()
    local refusals = {
      ['unknown option "zeros"'] = { zeros = false },
      ["options must be a table"] = "heap",
      ["shared must be"] = { shared = "file" },
      ["zero must be a boolean"] = { zero = 0 },
      ["name must be a string"] = { name = 7 },
      ["name must not contain a NUL"] = { name = "a\0b" },
      ["name implies"] = { name = "a", shared = "fd" },
      ["persist needs a name"] = { persist = true },
      ["device must be"] = { device = "cuda:-1" },
      ["for host memory"] = { device = "cuda", shared = false },
    }
    for text, options in pairs(refusals) do
      refuses(text, shstore.new, "int8", 1, options)
    end
  end)

  it("raises at an absurd size, naming it", function()
    refuses("1125899906842624", shstore.new, "uint8", 2 ^ 50)
    refuses("limit", shstore.new, "uint8", 2 ^ 50, { shared = false })
  end)
end)

describe("a name that is taken", function()
  it("is returned as a failure by every way of making a storage", function()
    local options = { name = support.unique_name() }
    local first = shstore.from("int8", { 1, 2 }, options)
    for _, outcome in ipairs {
      { shstore.new("int8", 2, options) },
      { shstore.from("int8", { 3 }, options) },
      { shstore.from_buffer("int8", "x", options) },
      { first:clone(options) },
    } do
      assert.is_nil(outcome[1])
      assert.equal("EEXIST", outcome[3])
    end
    assert.same({ 1, 2 }, shstore.open(options.name):totable())
    first:release()
  end)
end)

describe("shstore.from", function()
  it("takes its shape from nested tables", function()
    local s = shstore.from("float16", { { 1, 2, 3 }, { 4, 5, 6.5 } })
    assert.same({ { 2, 3 }, { 1, 2, 3, 4, 5, 6.5 } }, { s:shape(), s:totable() })
    assert.same({ 0 }, shstore.from("int8", {}):shape())
    assert.same({ 2, 0 }, shstore.from("int8", { {}, {} }):shape())
  end)

  it("names the entry that is wrong", function()
    refuses("table[2] must be a table of length 2", shstore.from, "int8", { { 1, 2 }, { 3 } })
    refuses("table[2] must be a number", shstore.from, "int8", { 1, { 2 } })
    refuses("table[1][2] must be a number", shstore.from, "int8", { { 1, "2" } })
    refuses("table[3] is out of range for int8", shstore.from, "int8", { 1, 2, 128 })
    refuses("table must be", shstore.from, "int8", 3)
    refuses("table has a nil at index 2", shstore.from, "int8", { 1, [3] = 3 })
    for last = 3, 20 do
      local holed = {}
      holed[1], holed[last] = 1, 1 -- both in the hash part, in either order
      refuses("table has a nil at index 2", shstore.from, "int8", holed)
      refuses("table[2] must be a table of length 1", shstore.from, "int8", { { 1 }, holed })
    end
  end)

  it("refuses a table that contains itself", function()
    local cycle = {}
    cycle[1] = cycle
    refuses("8 dimensions", shstore.from, "int8", cycle)
  end)

  it("leaves no name behind when it raises", function()
    local name = support.unique_name()
    refuses("table[2]", shstore.from, "int8", { 1, 300 }, { name = name })
    assert.equal("ENOENT", select(3, shstore.open(name)))
  end)
end)

describe("shstore.from_buffer", function()
  it("reads either byte order, from an offset", function()
    local bytes = "\255\1\2\3\4\5\6"
    local function read(options)
      return shstore.from_buffer("uint16", bytes, options):totable()
    end
    assert.same({ 0x0201, 0x0403, 0x0605 }, read { offset = 1 })
    assert.same({ 0x0102, 0x0304 }, read { offset = 1, count = 2, order = "big", shared = "name" })
    assert.same({ 0x01ff }, read { count = 1, order = "little", shared = false })
    assert.same({}, read { offset = 7 })
  end)

  it("copies from a storage", function()
    local source = shstore.from("uint8", { 9, 1, 0, 0, 0 })
    local copy = shstore.from_buffer("int32", source, { offset = 1 })
    source:fill(7)
    assert.same({ 1 }, copy:totable())
  end)

  it("refuses a range that is not there", function()
    refuses("not a multiple", shstore.from_buffer, "int16", "abc")
    refuses("offset", shstore.from_buffer, "int16", "ab", { offset = 3 })
    refuses("count", shstore.from_buffer, "int16", "abc", { count = 2 })
    refuses("order", shstore.from_buffer, "int16", "ab", { order = "middle" })
    refuses("bytes must be", shstore.from_buffer, "int16", 12)
  end)
end)

describe("shstore.wrap", function()
  local function wrap_watched()
    local buffer = ffi.new "int32_t[4]"
    local owner = { buffer }
    owner.storage = shstore.wrap("int32", buffer + 0, 4, owner)
    return owner.storage, setmetatable({ owner }, { __mode = "v" })
  end

  it("uses the memory as it is", function()
    local buffer = ffi.new("float[4]", 1, 2, 3, 4)
    local s = shstore.wrap("float32", buffer, { 2, 2 })
    s:row(2):fill(9)
    assert.same({ 2, 9 }, { buffer[1], buffer[3] })
    assert.is_false(s:is_shared())
    refuses("clone", s.share, s)
  end)

  it("keeps the owner alive through every kind of view, and no longer", function()
    for _, derive in ipairs {
      function(s)
        return s:row(1)
      end,
      function(s)
        return s:slice(1, 2):reinterpret "uint8"
      end,
      function(s)
        return shstore.new("int32", 1):set(s)
      end,
      function(s)
        return s:weak():lock()
      end,
    } do
      local s, watched = wrap_watched()
      local view = derive(s)
      s:release()
      support.collect()
      assert.is_table(watched[1])
      view:release()
      support.collect()
      assert.is_nil(watched[1])
    end
  end)

  it("lets an owner that holds its own storage be collected", function()
    local watched = select(2, wrap_watched())
    support.collect()
    assert.is_nil(watched[1])
  end)

  it("refuses what is not an address, or is too small", function()
    refuses("pointer must be", shstore.wrap, "int8", "text", 4)
    refuses("pointer must be", shstore.wrap, "int8", 4096, 4)
    refuses("pointer must be", shstore.wrap, "int8", shstore.new("int8", 4), 4)
    refuses("pointer must be", shstore.wrap, "int8", io.stdout, 4)
    refuses("pointer must be", shstore.wrap, "int8", newproxy(), 4)
    refuses("pointer is NULL", shstore.wrap, "int8", ffi.cast("void *", nil), 4)
    refuses("array of only 8", shstore.wrap, "int32", ffi.new "int32_t[2]", 3)
    refuses("array of only 8", shstore.wrap, "int32", ffi.new("int32_t[?]", 2), 3)
  end)
end)

describe("clone and new", function()
  it("give memory of their own", function()
    local s = shstore.from("int16", { { 1, 2 }, { 3, 4 } }):readonly()
    local clone = s:clone { shared = support.FD_OR_NAME }
    clone[1] = 9
    assert.same({ { 2, 2 }, { 9, 2, 3, 4 }, 1 }, { clone:shape(), clone:totable(), s[1] })
    assert.same({ support.FD_OR_NAME, "heap" }, { clone:sharing(), clone:clone():sharing() })
    assert.same({ "int16", { 0, 0, 0 }, 0 }, { s:new(3):type(), s:new(3):totable(), #s:new() })
  end)
end)

describe("resize", function()
  it("keeps the prefix and the method, and leaves earlier views the old memory", function()
    for _, shared in ipairs { "heap", support.FD_OR_NAME, "name", false } do
      local s = shstore.from("int32", { 1, 2, 3 }, { shared = shared })
      local view = s:slice()
      assert.equal(s, s:resize { 2, 2 })
      assert.same({ 1, 2, 3, 0 }, s:totable())
      assert.same({ 7 }, s:fill(7):resize(1):totable())
      assert.same({ 1, 2, 3 }, view:totable())
      assert.equal(shared or nil, s:sharing())
    end
  end)

  it("refuses memory that it may not replace", function()
    local s = shstore.new("int8", 4)
    refuses("a view", s.resize, s:slice(1, 2), 8)
    refuses("wrapped", s.resize, shstore.wrap("int8", ffi.new "char[4]", 4), 8)
    local path = support.tmpdir() .. "/mapped"
    refuses("a mapping", s.resize, shstore.map("int8", path, { mode = "shared", count = 4 }), 8)
    refuses("a mapping", s.resize, shstore.map("int8", path, { mode = "private" }), 8)
    refuses("clone it", s.resize, shstore.new("int8", 4, { name = support.unique_name() }), 8)
    s:share()
    refuses("has a handle", s.resize, s, 8)
  end)

  it("changes nothing when memory is out", function()
    local s = shstore.from("int8", { 1, 2 })
    refuses("limit", s.resize, s, 2 ^ 50)
    assert.same({ 1, 2 }, s:totable())
  end)
end)
