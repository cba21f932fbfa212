local ffi = require "ffi"
local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local function text(bytes)
  local length, varint = #bytes, ""
  while length >= 128 do
    length, varint = math.floor(length / 128), varint .. string.char(length % 128 + 128)
  end
  return "\7" .. varint .. string.char(length) .. bytes
end

local function object(head)
  return "\16\14shstore.struct" .. head .. "\0"
end

local function value_of(fields, bytes)
  return object("\8\2\0\0\0\0\0\0\0" .. object(text(fields)) .. text(bytes))
end

local function decode(body)
  return shstore.decode(helpers.message(body))
end

describe("a struct", function()
  local Hit = shstore.struct "struct { float x, y; } at; int64_t id; char name[4];"

  it("travels as a type, a value, an element and a field, with no functions allowed", function()
    local hit, hits = Hit({ 1.5, 2 }, -7, "abc"), shstore.new(Hit, 2)
    hits:data(Hit)[1] = hit
    local got = shstore.decode(shstore.encode { Hit, hit, hit, hits:data(Hit)[1], hit.at })
    assert(got[1] == Hit and rawequal(got[2], got[3]) and not rawequal(got[2], hit))
    for i = 2, 4 do
      assert(ffi.istype(Hit, got[i]) and got[i].id == -7)
      assert.same({ 1.5, "abc" }, { got[i].at.x, ffi.string(got[i].name) })
    end
    assert.equal(2, got[5].y)
  end)

  it("has its metatype where that was set", function()
    local Length = ffi.metatype(shstore.struct "int spec_metres;", {
      __len = function(self)
        return self.spec_metres
      end,
    })
    assert.equal(3, #shstore.decode(shstore.encode(Length(3))))
  end)

  it("does not travel as a pointer, nor if the FFI declared it", function()
    for _, value in ipairs { ffi.cast(ffi.typeof("$ *", Hit), 8), ffi.new "struct { int a; }" } do
      assert.matches("is cdata.*shstore.struct", support.error_of(shstore.encode, value))
    end
  end)

  for _, start in ipairs { "fork", "fresh", "spawn" } do
    it("reaches workers that were started earlier, and comes back (" .. start .. ")", function()
      local pool = shstore.pool { workers = 1, start = start }
      local Late = shstore.struct("double " .. start .. ", sum;")
      local doubled, Made, made = pool:call(function(value)
        local Own = shstore.struct("int8_t by_" .. start .. ";")
        return Late(0, value.sum * 2), Own, Own(5)
      end, Late(1, 21))
      pool:close()
      assert(ffi.istype(Late, doubled) and ffi.istype(Made, made))
      assert.same({ 42, 5 }, { doubled.sum, made["by_" .. start] })
    end)
  end

  it("crosses a channel to a program that never declared it", function()
    local channel = shstore.channel()
    channel:send(Hit({ 0, 8 }, 1))
    local script = 'print(require("shstore").open(...):receive().at.y)'
    assert.equal("8\n", support.start(script, { args = { channel:share() } }):get())
  end)
end)

describe("the bytes of a struct", function()
  it("are as the manual shows them", function()
    local value = shstore.struct "short a, b;"(1, 2)
    local fields = "\84int16_t a;int16_t b;"
    local body = object("\8\2\0\0\0\0\0\0\0" .. object(fields) .. "\68\1\0\2\0")
    assert.equal(helpers.message(body), shstore.encode(value))
  end)

  local stored = support.read_file(support.root .. "/spec/fixtures/message-v1-structs.bin")

  it("are still read when they were stored", function()
    local value = assert(shstore.decode(stored))
    local first, second = value.values[1], value.values[2]
    assert(ffi.istype(value.type, first) and first.id == -2 and second.id == 3)
    assert.same({ true, 5, 0.25 }, { first.alive, first.level, first.corners[1].y })
    assert.same({ "ab", 0x0201 }, { ffi.string(first.name), first.word })
    assert.equal(0.25, value.rows:data(value.type)[1].corners[1].y)
  end)

  it("are decoded or refused with any byte changed", function()
    support
      .fork(function()
        for position = 1, #stored do
          local byte = string.char(bit.bxor(stored:byte(position), position % 2 + 1))
          local value, _, code =
            shstore.decode(stored:sub(1, position - 1) .. byte .. stored:sub(position + 1))
          assert(value ~= nil or code)
        end
      end)
      :get()
  end)

  it("declare no pointer, and nothing outside the struct", function()
    ffi.cdef "typedef char *spec_text;"
    for _, fields in ipairs {
      "int32_t *a;",
      "int32_t&a;",
      "spec_text a;",
      "__builtin_va_list a;",
      "int32_t a();",
      "int32_t a;}*",
      "int32_t a;/*",
      "int32_t a;\0*",
      "int32_t a[sizeof(struct spec_tag{int b;})];",
      "struct spec_tag{int32_t b;}a;",
      "enum{SPEC_CONSTANT}a;",
      "int32_t a __attribute__((vector_size(64)));",
      "long a;",
    } do
      assert.equal("EINVAL", select(3, decode(object(text(fields)))), fields)
    end
    assert.is_false(pcall(ffi.sizeof, "struct spec_tag"))
    assert.is_false(pcall(ffi.typeof, "int[SPEC_CONSTANT + 1]"))
    assert.equal(4, ffi.sizeof(decode(object(text "int32_t a;"))))
  end)

  it("must be as many as the type has", function()
    assert.equal(1, decode(value_of("int16_t a;", "\1\0")).a)
    local not_a_type = object("\8\2\0\0\0\0\0\0\0\5" .. ("\0"):rep(8) .. text(("\0"):rep(8)))
    for _, body in ipairs {
      value_of("int16_t a;", "\1"),
      value_of("int16_t a;", "123"),
      not_a_type,
      object "\33",
    } do
      assert.matches("not a type and that many bytes", select(2, decode(body)))
    end
  end)

  -- With all bits set, a float that was loaded as it is would read as nil.
  it("give only ordinary NaNs, and leave other fields alone", function()
    local fields =
      "float a;int32_t b;struct{double c[2];}d[2];union{struct{float e;float f;};float g[2];};"
    local value = decode(value_of(fields, ("\255"):rep(48)))
    for _, number in pairs { value.a, value.d[0].c[0], value.d[1].c[1], value.f, value.g[0] } do
      assert(type(number) == "number" and number ~= number)
    end
    assert.equal(("\0\0\0\0\0\0\248\127"):rep(4), ffi.string(value.d, 32))
    assert.equal(("\0\0\192\127"):rep(2), ffi.string(value.g, 8))
    assert.same({ "number", -1 }, { type(value.a), value.b })
    local infinite = shstore.struct "float a; double b;"(1 / 0, -1 / 0)
    infinite = shstore.decode(shstore.encode(infinite))
    assert.same({ 1 / 0, -1 / 0 }, { infinite.a, infinite.b })
  end)

  it("cannot use up the FFI's types", function()
    support
      .fork(function()
        local refused
        for i = 1, 20000 do
          refused = select(2, decode(object(text(("int8_t a%d[%d];"):format(i, i))))) and i
          if refused then
            break
          end
        end
        assert(refused > 2000)
        for _ = 1, 20000 do
          ffi.typeof "struct { int a; }"
        end
        local fields = ("int8_t a%d[%d];"):format(refused, refused)
        assert(shstore.struct(fields) == decode(object(text(fields))))
      end)
      :get()
  end)
end)
