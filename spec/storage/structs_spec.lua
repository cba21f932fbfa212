local ffi = require "ffi"
local helpers = require "spec.storage.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local refuses_call = helpers.refuses_call

describe("shstore.struct", function()
  it("lays fields out as the FFI does", function()
    for _, fields in ipairs {
      "float x, y; int32_t id;",
      "char a; long b; int long unsigned long c; short int d; signed e; uintptr_t f;",
      "char a; double b; unsigned short c[3][2]; long long d; bool e; size_t f;",
      "uint8_t a; struct { short x; double y; } b[2], c; unsigned d;",
      "signed char a; union { struct { float b, c; }; float d[3]; };",
      "bool a; union { int x; char y[5]; } b; char c;",
      "unsigned a : 3, b : 30; bool c : 1; int8_t d; uint16_t e : 9; uint8_t f[0x10];",
    } do
      local ours, theirs = shstore.struct(fields), ffi.typeof("struct { " .. fields .. " }")
      assert.same(
        { ffi.sizeof(theirs), ffi.alignof(theirs) },
        { ffi.sizeof(ours), ffi.alignof(ours) }
      )
      for name in ("abcdef"):gmatch "." do
        assert.same({ ffi.offsetof(theirs, name) }, { ffi.offsetof(ours, name) })
      end
    end
  end)

  it("gives one type for the same fields, however they are written", function()
    local Point = shstore.struct "float x, y; int id;"
    assert(Point == shstore.struct "float x; // across\n float y; /* up */ int32_t id")
    assert(Point ~= shstore.struct "float x, y; unsigned id;")
    local line = shstore.struct "struct { float x, y; int id; } from, to;"()
    line.to = Point(1, 2, 3)
    assert.same({ 0, 3 }, { line.from.id, line.to.id })
  end)

  it("takes a field's name for nothing else", function()
    ffi.cdef "typedef void *spec_handle;"
    local value = shstore.struct "int spec_handle, __ptr32;"(1, 2)
    assert.same({ 8, 1, 2 }, { ffi.sizeof(value), value.spec_handle, value.__ptr32 })
  end)

  for fields, message in pairs {
    ["float *p;"] = "no pointers",
    ["void *p;"] = "no pointers",
    ["int &r;"] = "no pointers",
    ["int (*f)(void);"] = "no pointers",
    ["struct { int a, *b; } inner[2];"] = "no pointers",
    ["va_list list;"] = 'got "va_list"',
    ["vec3 position;"] = "a struct or union written in place",
    ["struct tag { int a; } b;"] = 'expected "{"',
    ["enum { A } e;"] = 'got "enum"',
    ["int a; } *"] = 'got "}"',
    ["$ a;"] = 'got "$"',
    ["int a[?];"] = "a number from 1",
    ["int a[0];"] = "a number from 1",
    ["int a[010];"] = "a number from 1",
    ["int8_t a : 9;"] = "a number from 1 to 8",
    ["float a : 1;"] = 'expected ";"',
    ["long double a;"] = "long double is not a type that a struct may have",
    ["bool int a;"] = "bool int is not a type",
    ["unsigned int;"] = "a field's name",
    ["int a; struct { int a; };"] = "two fields are named a",
    ["union { int i; float f; } u;"] = "no other type of number",
    ["double a[4096][4096];"] = "up to 1000 fields and 16777216 bytes",
    ["int a; /* open"] = 'got "/"',
    ["struct { int a;"] = "got the end",
    [""] = "got the end",
    [("struct { "):rep(8) .. "int a;" .. (" } a;"):rep(8)] = "nested up to 8",
    [("struct { "):rep(7) .. "int a;" .. (" } a, b, c, d;"):rep(7)] = "up to 1000 fields",
  } do
    it("refuses " .. fields:sub(1, 80), function()
      refuses_call(message, shstore.struct, fields)
    end)
  end

  it("is loaded only when it is used", function()
    local script = 'require "shstore" print(package.loaded["shstore.struct.parse"])'
    assert.equal("nil\n", support.start(script):get())
  end)
end)

describe("a storage of structs", function()
  local Particle = shstore.struct "float x, y; double mass;"

  it("has a row of bytes for each, which a pointer and a worker see", function()
    local s = shstore.new(Particle, 5)
    assert.same({ "uint8", { 5, 16 } }, { s:type(), s:shape() })
    s:data(Particle)[3].mass = 2.5
    assert.equal(2.5, s:reinterpret("float64"):at(4, 2))
    local pool = shstore.pool { workers = 1 }
    pool:call(function(rows)
      rows:data(Particle)[0].y = rows:data(Particle)[1].mass
    end, s:slice(3))
    pool:close()
    assert.equal(2.5, s:data(Particle)[2].y)
  end)

  it("takes the options of shstore.new", function()
    local name = support.unique_name()
    local s = assert(shstore.new(Particle, ffi.new("int64_t", 2), { name = name }))
    assert.equal("EEXIST", select(3, shstore.new(Particle, 2, { name = name })))
    assert(s == shstore.open(name))
    assert.same({ 0, 16 }, shstore.new(Particle, 0, { shared = false }):shape())
  end)

  it("refuses other types, a shape, and bytes that are not whole or aligned structs", function()
    local s = shstore.new("uint8", 40)
    refuses_call("from shstore.struct", shstore.new, ffi.typeof "struct { int *p; }", 1)
    refuses_call("from shstore.struct", shstore.new, Particle(), 1)
    refuses_call("n must be an integer", shstore.new, Particle, { 2, 2 })
    refuses_call("from shstore.struct", s.data, s, ffi.typeof "struct { int a; }")
    refuses_call("40 bytes are not a whole number of structs of 16", s.data, s, Particle)
    refuses_call("a multiple of 8 bytes", s.data, s:slice(5, 32), Particle)
  end)

  it("is used in compiled loops", function()
    local s = shstore.new(Particle, 3000)
    support.assert_compiled(function()
      for i = 0, 2999 do
        s:data(Particle)[i].x = i
      end
    end)
    assert.equal(2999, s:data(Particle)[2999].x)
  end)
end)
