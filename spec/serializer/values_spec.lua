local ffi = require "ffi"
local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"

local round_trip, refusal = helpers.round_trip, helpers.refusal

describe("plain values", function()
  it("keep nil and booleans apart from failure", function()
    assert.same({ 1 }, { select("#", shstore.decode(shstore.encode(nil))) })
    assert.is_nil(round_trip(nil))
    assert.is_false(round_trip(false))
    assert.is_true(round_trip(true))
  end)

  it("keep every bit of a number", function()
    local edges = { 0, 1, 31, 32, 2 ^ 31 - 1, 2 ^ 31, 2 ^ 53, 0.1, 5e-324, 1e308, math.huge }
    for _, number in ipairs(edges) do
      assert.equal(number, round_trip(number))
      assert.equal(-number, round_trip(-number))
    end
    assert.equal(-math.huge, 1 / round_trip(1 / -math.huge))
    assert.equal(math.huge, 1 / round_trip(0))
    local nan = round_trip(0 / 0)
    assert(nan ~= nan)
  end)

  it("keep strings of any length and bytes", function()
    for _, length in ipairs { 0, 1, 63, 64, 127, 128, 129, 16383, 16384, 2 ^ 21 } do
      local text = ("\0\255é\n"):rep(length):sub(1, length)
      assert(round_trip(text) == text)
    end
  end)

  it("keep 64-bit integers as cdata of the same sign", function()
    local zero, unsigned = helpers.int64(0), helpers.uint64(0)
    for _, integer in ipairs {
      zero,
      zero - 1,
      zero + 2 ^ 62 + 1,
      zero + -2 ^ 63,
      unsigned + 5,
      unsigned - 1,
    } do
      assert.equal(tostring(integer), tostring(round_trip(integer)))
    end
  end)

  it("carry a long string once, however often it occurs", function()
    local text = ("x"):rep(10000)
    local bytes = shstore.encode { text, { text }, [text] = text }
    assert(#bytes < 10100)
    assert.same({ text, { text }, [text] = text }, shstore.decode(bytes))
  end)
end)

describe("tables", function()
  it("keep lists, holes, and keys of every kind", function()
    local value = { 1, 2, nil, 4, [0] = "zero", [-1] = {}, [1.5] = true, [false] = 0, name = "x" }
    assert.same(value, round_trip(value))
    local key, item = next(round_trip { [{ "key" }] = { "item" } })
    assert.same({ { "key" }, { "item" } }, { key, item })
  end)

  it("keep cycles and repeated references, and keep equal tables apart", function()
    local shared = {}
    local value = { shared, shared, {}, [shared] = shared }
    value.self, shared.parent = value, value
    local copy = round_trip(value)
    assert(copy.self == copy and copy[1] == copy[2] and copy[1].parent == copy)
    assert(copy[copy[1]] == copy[1] and copy[3] ~= copy[1] and copy ~= value)
  end)

  it("nest 200 deep and no deeper", function()
    assert.same(helpers.nest(200), round_trip(helpers.nest(200)))
    assert.matches("is nested more than 200 deep", refusal(helpers.nest(201)))
    local problem = refusal { deep = helpers.nest(1e5) }
    assert.matches("value.deep%[1%].*%.%.%..*%[1%] is nested", problem)
    assert(#problem < 400)
  end)

  it("nest that deep inside a coroutine too", function()
    assert.same(helpers.nest(200), coroutine.wrap(round_trip)(helpers.nest(200)))
  end)

  it("are read without their metamethods", function()
    local trap = { __index = error, __newindex = error, __pairs = error, __metatable = "locked" }
    local copy = helpers.send(setmetatable({ 1, a = 2 }, trap))
    assert.same({ 1, 2, "locked" }, { rawget(copy, 1), rawget(copy, "a"), getmetatable(copy) })
  end)

  it("are not kept alive by having been sent", function()
    local weak = setmetatable({}, { __mode = "v" })
    for i, last in ipairs { 1, helpers.int64(1), coroutine.create(print) } do
      weak[i] = {}
      pcall(shstore.encode, { weak[i], last })
    end
    collectgarbage()
    assert.is_nil(next(weak))
  end)
end)

describe("a value that cannot be sent", function()
  local thread = coroutine.create(print)

  it("raises at the caller's line, with the path to it", function()
    local line = debug.getinfo(1, "l").currentline + 2
    local _, problem = pcall(function()
      local _ = shstore.encode { items = { 1, 2, { co = thread } } }
    end)
    local expected = ":%d: cannot send: value.items[3].co is a coroutine"
    assert.matches("values_spec.lua" .. expected:format(line), problem, 1, true)
  end)

  it("shows each kind of step in the path", function()
    local log = { sinks = { 1, io.stdout } }
    local paths = {
      ['value["two words"][true][0.5] is a'] = { ["two words"] = { [true] = { [0.5] = thread } } },
      ['value["a?b"] is a'] = { ["a\nb"] = thread },
      ["value's key[1] is a"] = { [{ thread }] = 1 },
      ["value[a table] is a"] = { [{}] = thread },
      ["value's metatable.co is a"] = setmetatable({}, { co = thread }),
      ["value.job's upvalue log.sinks[2] is a file"] = {
        job = function()
          return log
        end,
      },
    }
    for path, value in pairs(paths) do
      assert.matches(path, refusal(value, helpers.FUNCTIONS), 1, true)
    end
  end)

  it("is named for what it is", function()
    local kinds = {
      ["is cdata or a ctype (int *)"] = ffi.new "int *",
      ["is cdata or a ctype (int64_t)"] = ffi.typeof "int64_t",
      ["is a library from ffi.load"] = ffi.load(
        assert(package.searchpath("shstore", package.cpath))
      ),
      ["is a userdata"] = newproxy(true),
      ["is a light userdata"] = debug.upvalueid(refusal, 1),
      ["is a C function that no loaded module has"] = ("x"):gmatch ".",
      ["has been released"] = shstore.new("int8", 1):release(),
    }
    for description, value in pairs(kinds) do
      assert.matches("value[1] " .. description, refusal({ value }, helpers.FUNCTIONS), 1, true)
    end
  end)

  it("says when functions = true would help", function()
    for _, value in ipairs { print, refusal, ffi.C, setmetatable({}, {}) } do
      assert.matches("functions = true", refusal(value))
    end
  end)
end)

describe("misuse", function()
  it("raises, naming the argument", function()
    local bytes = shstore.encode(1)
    local calls = {
      { "value to encode is missing", shstore.encode },
      { "options must be a table", shstore.encode, 1, true },
      { "unknown option.*cpy", shstore.encode, 1, { cpy = true } },
      { "copy must be a boolean", shstore.encode, 1, { copy = 1 } },
      { "bytes must be a string", shstore.decode, 12 },
      { "unknown option.*copy", shstore.decode, bytes, { copy = true } },
      { "fds must be a list", shstore.decode, bytes, { fds = true } },
      { "descriptor in fds", shstore.decode, bytes, { fds = { -1 } } },
      { "bytes must be a string", shstore.discard },
      { "name must be a string", shstore.register, 1, {} },
      { "value must be a table or a function", shstore.register, "x", 1 },
      { "decode must be a function", shstore.register, "x", {}, { encode = print } },
      { "unknown option.*load", shstore.register, "x", {}, { load = print } },
    }
    for _, call in ipairs(calls) do
      assert.error_matches(function()
        call[2](unpack(call, 3))
      end, call[1])
    end
  end)
end)
