local helpers = require "spec.storage.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local refuses = helpers.refuses_call

local function new_grid()
  return shstore.from("int16", support.sequence(24)):reshape { 4, 3, 2 }
end

describe("a view", function()
  it("says that it was released, however many are made and dropped afterwards", function()
    local grid = new_grid()
    local weak, first = grid:weak(), grid:row(1):release()
    for _ = 1, 200 do
      grid:row(2)
    end
    assert.is_true(shstore.is_storage(first))
    assert.equal("shstore int16 (released)", tostring(first:release()))
    refuses("released", first.size, first)
    refuses("released", first.atomic_load, first, 1)
    assert.matches("released", support.error_of(shstore.encode, { first }))
    assert.matches(
      "released",
      support.error_of(function()
        return first[1]
      end)
    )
    grid:release()
    support.collect()
    assert.is_true(weak:expired())
  end)

  it("by slice cuts the first dimension", function()
    local grid = new_grid()
    assert.same({ 2, 3, 2 }, grid:slice(2, 2):shape())
    assert.same({ 7, 19, 0, 0 }, {
      grid:slice(2, 2)[1],
      grid:slice(4)[1],
      #grid:slice(5),
      #grid:slice(5, 0),
    })
    for _, first in ipairs { 0, 6, 1.5, 0 / 0, "1" } do
      refuses("first", grid.slice, grid, first, 0)
    end
    for _, count in ipairs { -1, 4, 0.5, math.huge } do
      refuses("count", grid.slice, grid, 2, count)
    end
  end)

  it("by row drops it, down to one element", function()
    local grid = new_grid()
    assert.same({ 3, 2 }, grid:row(4):shape())
    assert.same({ 21, 22 }, grid:row(4):row(2):totable())
    assert.same({ 1 }, grid:row(4):row(2):row(2):shape())
    for _, index in ipairs { 0, 5, 1.5, 0 / 0, "1" } do
      refuses("row index", grid.row, grid, index)
    end
    refuses("row index", grid.row, shstore.new("int8", 0), 1)
    assert.same({ 0 }, shstore.new("int8", { 2, 0 }):row(2):shape())
  end)

  it("by reshape keeps the number of elements", function()
    local grid = new_grid()
    assert.same({ 24 }, grid:reshape(24):shape())
    refuses("size has 25 elements", grid.reshape, grid, { 5, 5 })
  end)

  it("by reinterpret changes the last dimension, or is flat", function()
    local grid = new_grid()
    assert.same({ 4, 3, 4 }, grid:reinterpret("uint8"):shape())
    assert.same({ 6 }, grid:reinterpret("float64"):shape())
    assert.equal(1 + 2 * 65536, grid:reinterpret("int32")[1])
    refuses("does not divide", grid.reinterpret, grid:row(1), "int64")
    refuses("aligned", grid.reinterpret, grid:reshape(24):slice(2, 2), "int32")
  end)

  it("that is read-only refuses every write, and so do its own views", function()
    local grid = new_grid()
    local frozen = grid:readonly()
    for _, view in ipairs {
      frozen,
      frozen:row(1),
      frozen:slice(1, 2),
      frozen:reshape(24),
      frozen:reinterpret "uint8",
      shstore.new("int16", 1):set(frozen),
      (assert(shstore.open(frozen:share()))),
    } do
      helpers.refuses("read-only", function()
        view[1] = 0
      end)
      refuses("read-only", view.fill, view, 0)
      refuses("read-only", view.copy, view, view)
      refuses("read-only", view.gather, view, view, support.sequence(view:size(1)))
    end
    grid[1] = 5
    assert.equal(5, frozen[1])
  end)

  it("keeps the memory after its storage has gone", function()
    local grid = shstore.from("int8", { { 1, 2 }, { 3, 4 } })
    local row = grid:row(2)
    grid:release()
    shstore.new("int8", 4):fill(9):release()
    assert.same({ { 3, 4 }, 1 }, { row:totable(), shstore.stats().live_blocks })
    row:release()
    assert.equal(0, shstore.stats().live_blocks)
  end)

  it("is a new object each time, however many are made", function()
    local s, rows = shstore.from("int32", support.sequence(1000)), {}
    for i = 1, #s do
      rows[i] = s:row(i)
    end
    for i, row in ipairs(rows) do
      assert.equal(i, row[1])
    end
  end)
end)

describe("storages", function()
  it("are equal when they cover the same memory with the same type", function()
    local s = shstore.new("int32", 4)
    assert.is_true(s == s:reshape { 2, 2 } and s == s:readonly() and s:row(2) == s:slice(2, 1))
    assert.is_true(s == shstore.wrap("int32", s:data(), 4))
    for _, other in ipairs { s:clone(), s:slice(2), s:reinterpret "uint32", s:slice():release() } do
      assert.is_false(s == other)
    end
    assert.is_false(shstore.new("int8", 0) == shstore.new("int8", 0))
  end)

  it("can be set to each other's memory", function()
    local s, other = shstore.from("int8", { 1 }), shstore.from("int8", { { 2, 3 } })
    assert.is_true(s:set(other):set(s) == other)
    other:release()
    assert.same({ { 1, 2 }, { 2, 3 }, 1 }, { s:shape(), s:totable(), shstore.stats().live_blocks })
    refuses("other must have type int8", s.set, s, shstore.new("uint8", 1))
  end)

  it("are told from other values", function()
    assert.is_true(shstore.is_storage(shstore.new("int8", 1):release()))
    local s = shstore.new("int8", 1)
    local forged = setmetatable({}, getmetatable(s))
    local others = { 1, "s", {}, io.stdout, shstore.channel(), s:weak(), s:data(), forged }
    for _, value in ipairs(others) do
      assert.is_false(shstore.is_storage(value))
    end
    assert.is_false(shstore.is_storage())
  end)
end)

describe("every method", function()
  local methods = require("shstore.native.storage").methods
  local SECOND_ARGUMENTS = { to = "cpu" }

  it("but release raises on a released storage", function()
    local s = shstore.new("int32", 4):release():release()
    for name, method in pairs(methods) do
      if name ~= "release" then
        refuses("released", method, s, SECOND_ARGUMENTS[name])
      end
    end
    refuses("src is a released storage", s.copy, shstore.new("int32", 4), s)
    helpers.refuses("released", function()
      return #s
    end)
    helpers.refuses("released", function()
      s[1] = 1
    end)
  end)

  it("raises when it is called with a dot", function()
    for name, method in pairs(methods) do
      refuses("self must be", method, nil, SECOND_ARGUMENTS[name])
      refuses("self must be", method, io.stdout, SECOND_ARGUMENTS[name])
    end
  end)
end)
