local ffi = require "ffi"
local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"

local EXTREMES = {
  int32 = { min = -2 ^ 31, max = 2 ^ 31 - 1 },
  uint32 = { min = 0, max = 2 ^ 32 - 1 },
  int64 = { min = int64(-2 ^ 63), max = int64(-2 ^ 63) - 1 },
  uint64 = { min = 0, max = uint64(0) - 1 },
}

local function assert_identical(expected, value)
  assert.equal(tostring(expected), tostring(value))
end

for name, range in pairs(EXTREMES) do
  describe("atomics on " .. name, function()
    it("load and store one element of a view", function()
      local whole = shstore.new(name, 4)
      local view = whole:slice(2, 2)
      assert.equal(view, view:atomic_store(2, 7.9))
      assert.same({ 0, 0, 7, 0 }, whole:totable())
      for _, value in pairs(range) do
        assert_identical(value, view:atomic_store(1, value):readonly():atomic_load(1))
        assert_identical(value, whole[2])
      end
    end)

    it("add, wrapping at both ends", function()
      local storage = shstore.new(name, 1):fill(range.max)
      assert_identical(range.min, storage:atomic_add(1, 1))
      assert_identical(range.max, storage:atomic_add(1, -1))
      assert_identical(range.min, storage:atomic_add(int64(1), uint64(1)))
    end)

    it("swap only what was expected, and say what they found", function()
      local storage = shstore.new(name, 1):fill(5)
      assert.same({ false, 5 }, { storage:atomic_cas(1, 4, 9) })
      assert.same({ true, 5 }, { storage:atomic_cas(1, uint64(5), range.max) })
      assert.is_false((storage:atomic_cas(1, range.max - 1, 0)))
      assert.is_true((storage:atomic_cas(1, range.max, range.min)))
      assert_identical(range.min, storage[1])
    end)

    it("lose no update among processes", function()
      local counts, children = shstore.new(name, 2), {}
      for i = 1, 4 do
        children[i] = support.fork(function()
          for _ = 1, 50000 do
            counts:atomic_add(1, 1)
            repeat
              local old = counts:atomic_load(2)
            until counts:atomic_cas(2, old, old + 1)
          end
        end)
      end
      for _, child in ipairs(children) do
        child:get()
      end
      assert.same({ 200000, 200000 }, counts:totable())
    end)

    it("compile, and see plain writes", function()
      local storage = shstore.new(name, 2)
      support.assert_compiled(function()
        for i = 1, 2000 do
          storage[1] = i
          storage:atomic_store(2, storage:atomic_add(1, 1))
          storage:atomic_cas(1, storage:atomic_load(2), storage[2] + 1)
        end
      end)
      assert.same({ 2002, 2001 }, storage:totable())
    end)
  end)
end

describe("atomics", function()
  it("give a number below 2^53 and cdata from there on", function()
    local storage = shstore.new("int64", 1):fill(2 ^ 53 - 2)
    assert_identical(2 ^ 53 - 1, storage:atomic_add(1, 1))
    assert_identical(int64(2 ^ 53), storage:atomic_add(1, 1))
    assert_identical(uint64(2 ^ 63), shstore.new("uint64", 1):atomic_add(1, 2 ^ 63))
  end)

  it("refuse misuse at the caller's line, and change nothing", function()
    local storage = shstore.new("uint32", 2)
    local function refuses(pattern, target, method, ...)
      local _, problem = pcall(function(...)
        storage[method](target, ...)
      end, ...)
      assert.matches("atomics_spec.lua:%d+: .*" .. pattern, problem)
    end
    for _, index in ipairs { 0, 3, 1.5, 0 / 0, "1" } do
      refuses("index", storage, "atomic_add", index, 1)
      refuses("index", storage, "notify", index)
    end
    for _, value in ipairs { -1, 2 ^ 32, 0 / 0, int64(-1), "1", false } do
      refuses("value", storage, "atomic_store", 1, value)
      refuses("new", storage, "atomic_cas", 1, 0, value)
      refuses("old", storage, "wait", 1, value)
    end
    refuses("amount", storage, "atomic_add", 1)
    refuses("amount", storage, "atomic_add", 1, int64)
    refuses("amount", storage, "atomic_add", 1, math.huge)
    refuses("not float32", storage:reinterpret "float32", "atomic_load", 1)
    refuses("not int16", storage:reinterpret "int16", "atomic_load", 1)
    refuses("not int64", storage:reinterpret "int64", "wait", 1, 0)
    refuses("read%-only", storage:readonly(), "atomic_cas", 1, 0, 1)
    refuses("released", storage:slice():release(), "atomic_load", 1)
    refuses("self must be a storage", shstore.mutex(), "atomic_load", 1)
    refuses("self must be a storage", {}, "atomic_load", 1)
    assert.same({ 0, 0 }, storage:totable())
  end)
end)

describe("wait", function()
  it("returns at once if the element differs, and otherwise times out", function()
    local storage = shstore.new("int32", 1):fill(-1)
    assert.is_true(storage:wait(1, 0))
    assert.equal("ETIMEDOUT", helpers.code(storage:wait(1, -1, 0)))
    assert.equal("ETIMEDOUT", helpers.code(storage:readonly():wait(1, -1, 0.01)))
  end)

  it("sleeps through a notify until the element changes, and then all return", function()
    local storage = shstore.new("uint32", 2, { shared = "name" })
    local script = "print(assert(require('shstore').open(...)):wait(2, 0))"
    local options = { args = { storage:share() } }
    local first, second = support.start(script, options), support.start(script, options)
    helpers.wait_asleep(first, second)
    assert.equal(storage, storage:notify(2))
    helpers.wait_asleep(first, second)
    storage:atomic_store(2, 1):notify(2)
    assert.same({ "true\n", "true\n" }, { first:get(), second:get() })
  end)
end)

describe("atomics on wrapped memory", function()
  it("refuse an address that is not aligned", function()
    local bytes = ffi.new "int64_t[2]"
    local storage = shstore.wrap("int32", ffi.cast("char *", bytes) + 1, 1, bytes)
    assert.matches("aligned to 4 bytes", support.error_of(storage.atomic_add, storage, 1, 1))
  end)
end)
