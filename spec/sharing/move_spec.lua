local ffi = require "ffi"
local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local METHODS = { "heap", "fd", "name" }

describe("share", function()
  it("moves private memory to the heap", function()
    local s = shstore.from("int32", { 1, 2, 3 }, { shared = false })
    assert.is_false(s:is_shared())
    assert.is_nil(s:sharing())
    local handle = s:share()
    assert.is_true(s:is_shared())
    assert.equal("heap", s:sharing())
    assert.equal("1 2 3", helpers.open_elsewhere(handle))
  end)

  for _, from in ipairs { false, "heap", "fd", "name" } do
    for _, to in ipairs(METHODS) do
      it(("takes views along from %s to %s"):format(from or "private", to), function()
        local s = shstore.from("int32", { 1, 2, 3, 4 }, { shared = from })
        local view, weak = s:slice(3, 2), s:weak()
        local opened = shstore.open(view:share(to))
        opened[1] = 30
        assert.same({ to, to }, { s:sharing(), view:sharing() })
        assert.same({ 1, 2, 30, 4 }, s:totable())
        assert.is_true(weak:lock() == s)
      end)
    end
  end

  it("leaves the old memory to a child that was forked earlier", function()
    support.require_linux "fork"
    local s, moved = shstore.from("int32", { 1 }), support.event()
    local child = support.fork(function()
      moved:wait()
      return s[1]
    end)
    s:share "fd"
    s[1] = 2
    moved:set()
    assert.equal(1, child:get())
  end)

  it("gives a name that carries the type and the shape", function()
    local s, name = shstore.new("int16", { 2, 3 }), support.unique_name()
    s:share("name", { name = name })
    local opened = shstore.open("/" .. name)
    assert.is_true(opened == s)
    assert.same({ 2, 3 }, opened:shape())
    assert.equal(s:share(), s:share("name", { name = "/" .. name }))
  end)

  it("gives a name that opens as the view that was shared", function()
    local s, name = shstore.from("int16", { { 1, 2 }, { 3, 4 } }), support.unique_name()
    s:row(2):readonly():share("name", { name = name })
    s[4] = 5
    assert.equal("3 5", helpers.open_elsewhere(name))
    assert.same({ 1, 2, 3, 5 }, s:totable())
    assert.error_matches(function()
      shstore.open(name)[1] = 0
    end, "read%-only")
  end)

  it("makes a name persist", function()
    local s, name = shstore.from("int8", { 5 }), support.unique_name()
    s:share("name", { name = name, persist = true })
    s:release()
    assert.equal("5", helpers.open_elsewhere(name))
    assert(shstore.unlink(name))
  end)

  it("stays where it is if the name is taken", function()
    local name = support.unique_name()
    local owner, s = shstore.new("int8", 1, { name = name }), shstore.from("int8", { 5 })
    support.assert_fails("EEXIST", name:gsub("%p", "%%%0"), s:share("name", { name = name }))
    assert.equal("heap", s:sharing())
    assert.equal("5", helpers.open_elsewhere(s:share "name"))
    owner:release()
  end)

  for reason, publish in pairs {
    ["has a handle"] = function(s)
      s:slice(1, 1):share()
    end,
    ["was sent by reference"] = function(s)
      shstore.discard(shstore.encode(s))
    end,
    ["data()"] = function(s)
      s:slice(1, 1):data()
    end,
  } do
    it("refuses to move memory, saying: " .. reason, function()
      local s = shstore.from("int32", { 1, 2 })
      publish(s)
      local _, problem = pcall(s.share, s, "fd")
      assert.matches(reason, problem, 1, true)
      assert.matches('clone{ shared = "fd" }', problem, 1, true)
      assert.equal("1 2", helpers.open_elsewhere(s:share "heap"))
    end)
  end

  it("refuses to rename", function()
    local s = shstore.new("int8", 1, { name = support.unique_name() })
    assert.error_matches(function()
      s:share("name", { name = support.unique_name() })
    end, "clone")
  end)

  it("refuses wrapped memory, and says to clone it", function()
    local array = ffi.new "int32_t[2]"
    local s = shstore.wrap("int32", array, 2, array)
    assert.is_false(s:is_shared())
    assert.error_matches(function()
      s:share()
    end, "clone")
  end)

  it("raises at the caller's line for misuse", function()
    local s = shstore.new("int8", 1)
    for pattern, arguments in pairs {
      ["method must be"] = { "pipe" },
      ["shstore.map"] = { "file" },
      ['to%("cuda"%)'] = { "cuda" },
      ["unknown option"] = { "name", { nam = "x" } },
      ["only with the method"] = { "fd", { name = "x" } },
      ["persist needs a name"] = { "name", { persist = true } },
    } do
      local _, problem = pcall(function()
        s:share(unpack(arguments))
      end)
      assert.matches("move_spec.lua:%d+: .*" .. pattern, problem)
    end
    s:release()
    assert.error_matches(function()
      s:share()
    end, "released")
  end)
end)
