local ffi = require "ffi"
local helpers = require "spec.storage.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"
local refuses = helpers.refuses

local function get(s, i)
  return s[i]
end

local function put(s, i, value)
  s[i] = value
end

-- A fresh copy of a loop, since traces belong to the code that they were made from.
local function loop(source)
  return assert(load("local s, t = ... " .. source))
end

describe("an element", function()
  local RANGES = {
    int8 = { -128, 127 },
    uint8 = { 0, 255 },
    int16 = { -32768, 32767 },
    uint16 = { 0, 65535 },
    int32 = { -2 ^ 31, 2 ^ 31 - 1 },
    uint32 = { 0, 2 ^ 32 - 1 },
  }

  it("of an integer type truncates, and refuses what it cannot hold", function()
    for name, range in pairs(RANGES) do
      local s, min, max = shstore.new(name, 2), unpack(range)
      s[1], s[2] = min - 0.9, max + 0.9
      assert.same(range, s:totable())
      assert.same(range, shstore.from(name, { min - 0.9, max + 0.9 }):totable())
      for _, value in ipairs { min - 1, max + 1, 0 / 0, math.huge, max + int64(1), -uint64(1) } do
        helpers.refuses_call("value is out of range for " .. name, s.fill, s, value)
        refuses("value is out of range for " .. name, function()
          s[1] = value
        end)
      end
      assert.same(range, { s[1], s[2] })
    end
  end)

  it("of 64 bits is a number below 2^53, and cdata from there on", function()
    local s = shstore.new("int64", 1)
    for _, exact in ipairs { 2 ^ 53 - 1, 1 - 2 ^ 53, 0 } do
      s[1] = exact + int64(0)
      assert.same({ exact, exact }, { s[1], s:totable()[1] })
    end
    for _, wide in ipairs {
      int64(2) ^ 53,
      -int64(2) ^ 53,
      int64(2) ^ 53 + 1,
      -(int64(2) ^ 63 + 1),
      int64(2) ^ 63,
    } do
      s[1] = wide
      assert.equal(tostring(wide), tostring(s[1]))
      assert.equal(tostring(wide), tostring(s:fill(wide):totable()[1]))
    end
    s[1] = -2 ^ 63
    assert.equal("-9223372036854775808LL", tostring(s[1]))
  end)

  it("of 64 bits checks its range without a double", function()
    local signed, unsigned = shstore.new("int64", 1), shstore.new("uint64", 1)
    unsigned[1], signed[1] = -uint64(1), uint64(2) ^ 63 - 1
    assert.equal("18446744073709551615ULL", tostring(unsigned[1]))
    assert.equal("9223372036854775807LL", tostring(signed[1]))
    unsigned[1] = 2 ^ 63
    assert.equal("9223372036854775808ULL", tostring(unsigned[1]))
    for s, values in pairs {
      [signed] = { uint64(2) ^ 63, 2 ^ 63 },
      [unsigned] = { -int64(1), -1, 2 ^ 64 },
    } do
      for _, value in ipairs(values) do
        refuses("out of range", function()
          s[1] = value
        end)
      end
    end
  end)

  it("of a float type rounds once, to nearest even", function()
    for name, bits in pairs { float16 = 11, bfloat16 = 8, float32 = 24 } do
      local s, ulp = shstore.new(name, 3), 2 ^ (1 - bits)
      s[1], s[2], s[3] = 1 + ulp / 2, 1 + ulp * 1.5, 1 + ulp / 2 + 2 ^ -50
      assert.same({ 1, 1 + 2 * ulp, 1 + ulp }, { s[1], s[2], s[3] })
      s[1] = -1e300
      assert.equal(-math.huge, s[1])
    end
    local s = shstore.new("float32", 1)
    s[1] = int64(2) ^ 60 + int64(2) ^ 36 + 1
    assert.equal(2 ^ 60 + 2 ^ 37, s[1])
  end)

  it("reads as a plain NaN whatever the bits of its NaN", function()
    for _, name in ipairs(helpers.FLOAT_TYPES) do
      for _, top in ipairs { 0x7f, 0xff } do
        local s = shstore.new(name, 500)
        local bytes = s:reinterpret("uint8"):fill(0xff)
        for i = 1, #s do
          bytes[i * s:element_size()] = top
        end
        local count = "local n = 0 for i = 1, #s do local v = -s[i] "
          .. "if type(v) == 'number' and v ~= v then n = n + 1 end end return n"
        assert.equal(500, loop(count)(s))
        assert.equal("number", type(s:totable()[1]))
      end
    end
  end)

  it("takes only numbers", function()
    for _, name in ipairs(helpers.TYPES) do
      local s = shstore.new(name, 1)
      for _, value in ipairs { "1", true, {}, s, ffi.new "int[1]", ffi.typeof "int64_t" } do
        refuses("value must be a number", function()
          s[1] = value
        end)
      end
    end
  end)
end)

describe("an index", function()
  it("must be a whole number from 1 to the size", function()
    local s = shstore.new("float32", 3)
    for _, i in ipairs { 0, 4, -1, 1.5, 0 / 0, math.huge, 2 ^ 32 + 1, int64(4), true } do
      refuses("index", function()
        return s[i]
      end)
      refuses("index", function()
        s[i] = 1
      end)
    end
    refuses("index", function()
      s.name = 1
    end)
    assert.is_nil(s.name)
  end)

  it("may be 64-bit cdata", function()
    local s = shstore.new("int8", 3)
    put(s, int64(2), 5)
    assert.equal(5, get(s, uint64(2)))
  end)

  it("reaches past 2^32", function()
    local path = support.tmpdir() .. "/sparse"
    local file = assert(io.open(path, "wb"))
    assert(file:seek("set", 2 ^ 32 + 4) and file:write "\0" and file:close())
    local s = assert(shstore.map("uint8", path, { mode = "read" }))
    local sum = loop "local n = 0 for i = #s - 999, #s do n = n + s[i] + 1 end return n"
    assert.same({ 2 ^ 32 + 5, 1000, 5 }, { #s, sum(s), #s:slice(2 ^ 32 + 1, 5) })
    helpers.refuses_call("too large for a string", s.bytes, s)
    helpers.refuses_call("too large for a table", s.totable, s)
  end)
end)

describe("a compiled loop", function()
  for _, name in ipairs(helpers.TYPES) do
    it("reads and writes " .. name .. " in one trace", function()
      local s = shstore.new(name, 2000)
      support.assert_compiled(function()
        for i = 1, #s do
          s[i] = i % 100
        end
      end)
      local sum = 0
      support.assert_compiled(function()
        for i = 1, #s do
          sum = sum + s[i]
        end
      end)
      assert.equal(99000, sum)
    end)
  end

  it("takes in copy, fill and the queries", function()
    local from, to, total = shstore.from("uint8", { 1, 2 }), shstore.new("float32", 2), 0
    support.assert_compiled(function()
      for i = 1, 2000 do
        total = total + to:fill(i)[1] + to:copy(from)[1] + to:copy(from, 2, i)[2]
        total = total + to:size() + to:size(1) + to:nbytes() + #to:type() + to:data()[0]
      end
    end)
    assert.equal(3 * 2000 * 2001 / 2 + 2000 * (1 + 4 + 2 + 2 + 8 + 7 + 2), total)
  end)

  it("still forms after the interpreter has used every type for long", function()
    local function interpreted(s)
      for i = 1, #s do
        s[i] = s[i] + #s * 0
      end
    end
    jit.off(interpreted)
    for _, name in ipairs(helpers.TYPES) do
      interpreted(shstore.new(name, 20000))
    end
    local s = shstore.new("float64", 2000)
    support.assert_compiled(function()
      for i = 2, #s do
        s[i] = s[i - 1] + 1
      end
    end)
    assert.equal(1999, s[2000])
  end)

  it("sees writes made through a view of another type", function()
    local s = shstore.new("float32", 1)
    local bits = "for i = 1, 1000 do s[1] = i %% 2 + 1 "
      .. "if t[%d] ~= (i %% 2 == 0 and %d or %d) then return i end end"
    assert.is_nil(loop(bits:format(1, 0x3f800000, 0x40000000))(s, s:reinterpret "int32"))
    assert.is_nil(loop(bits:format(2, 0x3f80, 0x4000))(s, s:reinterpret "uint16"))
    local back = "for i = 1, 1000 do t[1] = 0x4b000000 + i "
      .. "if s[1] ~= 2^23 + i then return i end end"
    assert.is_nil(loop(back)(s, s:reinterpret "int32"))
  end)

  it("follows a move, and stops at a release or at the end", function()
    local s = shstore.new("int32", 1000, { shared = false })
    loop "for i = 1, #s do t[i] = 1 if i == 500 then s:share() end end"(s, s:slice())
    assert.equal(1000, loop "local n = 0 for i = 1, #s do n = n + s[i] end return n"(s))
    assert.error_matches(function()
      loop "for i = 1, 2000 do s[i] = 1 end"(s)
    end, "got 1001")
    assert.error_matches(function()
      loop "for i = 1, 1000 do t = s[i] if i == 500 then s:release() end end"(s)
    end, "released")
  end)
end)

describe("a value that a compiled loop has read", function()
  --- How often `read` gave 1, when its value is used only after `change`.
  local function count_ones(s, read, change)
    local source = [[
      local s, other, pointer, memset = ...
      local sum, ones = 0, 0
      for _ = 1, 1000 do
        s:fill(1)
        local a = READ
        CHANGE
        sum = sum + a
      end
      for _ = 1, 1000 do
        s:fill(1)
        local a = READ
        CHANGE
        ones = a == 1 and ones + 1 or ones
      end
      return sum, ones
    ]]
    local run = assert(loadstring((source:gsub("%u+", { READ = read, CHANGE = change }))))
    return { run(s, shstore.new(s:type(), 1), s:data(), ffi.C.memset) }
  end

  ffi.cdef "void *memset(void *, int, size_t);"

  for type in ("int8 uint8 int16 uint16 int32 uint32 float32 float64"):gmatch "%S+" do
    it("stays as it was when any C function changes its element: " .. type, function()
      local s = shstore.new(type, 1)
      for _, read in ipairs { "s[1]", "s:at(1)" } do
        assert.same(
          { 1000, 1000 },
          count_ones(s, read, ("memset(pointer, 0, %d)"):format(s:nbytes()))
        )
      end
    end)
  end

  it("through a pointer stays as it was when a method changes its element", function()
    local s = shstore.new("int32", 1)
    for change in ("fill(5) copy(other) atomic_store(1,5) atomic_add(1,5)"):gmatch "%S+" do
      assert.same({ 1000, 1000 }, count_ones(s, "pointer[0]", "s:" .. change), change)
    end
  end)
end)

describe("the contents", function()
  it("come out as bytes, and as one line of text", function()
    local s = shstore.from("uint16", { { 1, 2, 3, 4 }, { 5, 6, 7, 258 } })
    assert.equal("\7\0\2\1", s:row(2):slice(3):bytes())
    assert.equal("shstore uint16[2x4] (heap) {1, 2, 3, 4, 5, 6, ...}", tostring(s))
    local private = shstore.from("float32", { 0.1 }, { shared = false }):readonly()
    assert.equal("shstore float32[1] (private, read-only) {0.1}", tostring(private))
    assert.equal("shstore uint16 (released)", tostring(s:release()))
  end)

  it("are reached by a pointer of the element's type, or of another", function()
    local s = shstore.from("float32", { 1, 2 })
    assert.equal(2, s:slice(2):data()[0])
    assert.equal(0x3f800000, s:data("int32_t *")[0])
    assert.equal(0x3f800000, s:data(ffi.typeof "const int32_t *")[0])
    assert.is_true(ffi.istype("uint16_t *", shstore.new("bfloat16", 1):data()))
    for _, ctype in ipairs { "no_such_type *", "float", 4 } do
      helpers.refuses_call("ctype", s.data, s, ctype)
    end
  end)
end)
