local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

local function items_of(list)
  local items = {}
  for i = 1, #list do
    items[i] = list[i]
  end
  return items
end

describe("a string list", function()
  local ITEMS = { "", "one", "with\0zero", "", ("long"):rep(10000), "ünï" }

  it("gives back what it was made from", function()
    assert.same(ITEMS, items_of(shstore.strings(ITEMS)))
    assert.equal(0, #shstore.strings {})
    assert.equal("one", shstore.strings(ITEMS)[ffi.new("int64_t", 2)])
  end)

  it("is made from an iterator, which may raise", function()
    assert.same({ "a", "bc" }, items_of(shstore.strings(("a bc"):gmatch "%a+")))
    assert.error_matches(function()
      shstore.strings(coroutine.wrap(function()
        coroutine.yield "first"
        error "no second"
      end))
    end, "no second")
  end)

  it("travels by reference, by handle and by name", function()
    local list = shstore.strings(ITEMS)
    local script = "local list = assert(require('shstore').open(...)) print(#list, list[2])"
    assert.equal("6\tone\n", support.start(script, { args = { list:share "name" } }):get())
    assert.is_true(shstore.channel():send(list):receive() == list)
  end)

  it("refuses misuse", function()
    local list = shstore.strings { "a", "b" }
    for _, index in ipairs { 0, 3, 1.5, 0 / 0, true } do
      assert.error_matches(function()
        return list[index]
      end, "index")
    end
    assert.error_matches(function()
      list[1] = "c"
    end, "read%-only")
    assert.error_matches(function()
      shstore.strings { "a", 2 }
    end, "item 2 must be a string")
    assert.error_matches(function()
      shstore.strings "ab"
    end, "list must be")
    list:release()
    assert.error_matches(function()
      return list[1]
    end, "released")
    assert.error_matches(function()
      return #list
    end, "released")
  end)

  it("stops an endless iterator at the memory limit", function()
    local script = [[
      local text = ("x"):rep(1000)
      require("shstore").strings(function() return text end)
    ]]
    local outcome = support.run(script, { env = { SHSTORE_HEAP_LIMIT = 2 ^ 23 } })
    assert.matches("limit of 8388608 bytes", outcome.stderr)
  end)

  it("is read in a compiled loop", function()
    local list, total = shstore.strings { "a", "bc" }, 0
    support.assert_compiled(function()
      for i = 1, 2000 do
        total = total + #list[i % #list + 1]
      end
    end)
    assert.equal(3000, total)
  end)

  it("gives no reader a private copy of a million entries", function()
    local count, padding = 0, ("."):rep(32)
    local list = shstore.strings(function()
      count = count + 1
      return count <= 1e6 and padding .. count or nil
    end)
    local script = [[
      local support = require "spec.support"
      local list = assert(require("shstore").open(...))
      local before, bytes = support.memory "RssAnon", 0
      for _ = 1, 3 do
        for i = 1, #list do
          bytes = bytes + #list[i]
        end
      end
      print(bytes, support.memory "RssAnon" - before)
    ]]
    local readers = {}
    for i = 1, 4 do
      readers[i] = support.start(script, { args = { list:share() } })
    end
    for _, reader in ipairs(readers) do
      local bytes, growth = reader:get():match "(%d+)\t(%S+)"
      assert.equal(3 * 37888896, tonumber(bytes))
      assert.is_true(tonumber(growth) < 4e6, growth)
    end
  end)
end)
