local interruptions = require "spec.support.interruptions"
local scope = require "shstore.scope"
local shstore = require "shstore"

local function is_live(storage)
  return (pcall(storage.size, storage))
end

local function assert_no_scope_is_open()
  assert.is_false(scope.is_open())
end

local function new_notes()
  return { temporary = false, view = false, kept = false, result = false }
end

local function work(notes, raises)
  notes.temporary = shstore.new("int32", { 2, 2 })
  notes.view = notes.temporary:row(2)
  notes.kept = shstore.new("int32", 1):keep()
  notes.result = shstore.scope(shstore.from, "int32", { 7 })
  if raises then
    error { notes.result }
  end
  return { notes.result }
end

--- Each turn gets a new coroutine, so that its first scope has to allocate.
local function in_coroutine(turn)
  return function(strike)
    coroutine.wrap(turn)(strike)
  end
end

describe("a scope", function()
  for _, raises in ipairs { false, true } do
    it("whose function " .. (raises and "raises" or "returns") .. " ends at any error", function()
      local function call(notes)
        local ok, result = pcall(shstore.scope, work, notes, raises)
        return (ok or type(result) == "table") and result or error(result, 0)
      end
      interruptions.each_error(in_coroutine(function(strike)
        local notes = new_notes()
        local ok, result = strike(call, notes)
        assert_no_scope_is_open()
        assert.is_false(notes.temporary and is_live(notes.temporary))
        assert.is_false(notes.view and is_live(notes.view))
        assert(not notes.kept or is_live(notes.kept))
        assert(not ok or result[1][1] == 7)
      end))
    end)
  end

  it("passes an interruption on as one, so that nothing takes it for a job's own error", function()
    local try = require("shstore.native.guard").try
    interruptions.each_error(function(strike)
      strike(try, shstore.scope, work, new_notes())
    end)
    assert.same({ false, "own" }, { try(shstore.scope, error, "own", 0) })
  end)

  it("that gathers its members, or has none, ends at any error too", function()
    for _, call in ipairs { scope.gather, scope.outside } do
      interruptions.each_error(in_coroutine(function(strike)
        local notes = new_notes()
        strike(call, work, notes)
        assert_no_scope_is_open()
        assert(call == scope.gather or not notes.view or is_live(notes.view))
      end))
    end
  end)

  it("neither disturbs nor is disturbed by a finalizer that has scopes of its own", function()
    interruptions.each_finalizer(in_coroutine(function(strike)
      local notes, inner = new_notes(), new_notes()
      local _, result = assert(strike(function()
        shstore.scope(work, inner)
        scope.gather(work, new_notes())
      end, shstore.scope, work, notes))
      assert_no_scope_is_open()
      assert.same(
        { 7, false, false },
        { result[1][1], is_live(notes.temporary), is_live(notes.view) }
      )
      assert(not inner.result or is_live(inner.result) and not is_live(inner.view))
    end))
  end)
end)
