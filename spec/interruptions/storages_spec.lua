local ffi = require "ffi"
local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"
local support = require "spec.support"

local PRIVATE = { shared = false }

-- Its memory is unmapped when it goes, so that a late use is a crash.
local function new_subject()
  return shstore.from("int64", { { 1, 2 }, { 3, 4 }, { 5, 6 } }, { shared = support.FD_OR_NAME })
end

local function compile(source, path)
  local prologue = "local shstore, ffi, path = ... return function(s, other) "
  return assert(load(prologue .. source .. " end", "=" .. source))(shstore, ffi, path)
end

local function plain(value)
  if shstore.is_storage(value) then
    return { shape = value:shape(), bytes = value:bytes() }
  end
  return type(value) == "cdata" and tostring(value) or value
end

--- What came of a call, as text that is equal for equal outcomes.
local function outcome(s, ok, value)
  local function show(item)
    if type(item) ~= "table" then
      return tostring(item)
    end
    return item.shape and table.concat(item.shape, "x") .. item.bytes or table.concat(item, ",")
  end
  local function describe(item)
    local is_live, shown = pcall(plain, item)
    return is_live and show(shown) or "released"
  end
  return (ok and describe(value) or value:gsub("^.-:%d+: ", "")) .. " leaving " .. describe(s)
end

-- `other` has six sevens.
local CALLS = {
  "return s[6]",
  "return s[6LL]",
  "s[6] = 9",
  "s[6LL] = 9LL",
  "return s:at(3, 2)",
  "return s:at(3LL, 2LL)",
  "s:put(3, 2, 9)",
  "s:put(3LL, 2LL, 9LL)",
  "return s:dim()",
  "return s:reshape { -1, 1 }",
  "return #s",
  "return s:size(2)",
  "return s:size(2LL)",
  "return s:nbytes()",
  "return s:shape()",
  "return s:type() .. s:element_size() .. s:device()",
  "return s:data() ~= nil",
  "return s:data 'void *' ~= nil",
  "return s:totable()",
  "return s:bytes()",
  "return tostring(s):match '{.*' or s:size()",
  "return s == other",
  "s:fill(9)",
  "s:fill(9LL)",
  "s:copy(other)",
  "return other:copy(s, 2, 1)",
  "return other:reshape { 3, 2 }:gather(s, { 3, 2LL, 1 })",
  "s:gather(other:reshape { 3, 2 }, { 3, 2LL, 1 })",
  "return s:row(3)",
  "return s:row(3LL)",
  "return s:slice(2, 2)",
  "return s:slice(2LL, 2LL)",
  "return s:reshape { 2LL, 3 }",
  "return s:reinterpret 'uint8'",
  "return s:readonly()",
  "return s:clone()",
  "return s:new { 2LL }",
  "s:resize { 4LL, 2 }",
  "s:set(other)",
  "return other:set(s)",
  "s:release()",
  "s:keep()",
  "return shstore.from_buffer('int64', s, { offset = 8LL, count = 5LL })",
  "return s:atomic_load(6)",
  "s:atomic_store(6LL, 9LL)",
  "return s:atomic_add(6, 3LL)",
  "return s:atomic_cas(6, 6, 9)",
  "return s:is_shared()",
  "return s:weak() ~= nil",
  "return s:save(path) and shstore.load(path)",
  "return s:write(path) and shstore.read('int64', path)",
}

local MEDDLINGS = {
  ["releases it"] = function(s)
    s:release()
  end,
  ["resizes it"] = function(s)
    pcall(s.resize, s, 1)
  end,
  ["sets it"] = function(s)
    pcall(s.set, s, shstore.from("int64", { 8, 8 }, PRIVATE))
  end,
  ["moves its memory"] = function(s)
    local moved, problem = pcall(s.share, s, "heap")
    assert(moved or problem:find "cannot move" or problem:find "released", problem)
  end,
  ["uses it, and releases it in a coroutine"] = function(s)
    pcall(function()
      return s[1], s:row(1), s:slice(1, 1), s:atomic_load(1)
    end)
    coroutine.wrap(s.release)(s)
  end,
}

local function new_other()
  return shstore.new("int64", 6, PRIVATE):fill(7)
end

--- The outcomes of meddling wholly before the call, wholly after it, and not at all.
local function serial_outcomes(call, meddle)
  local outcomes = {}
  for _, when in ipairs { "before", "after", "never" } do
    local s = new_subject()
    if when == "before" then
      meddle(s)
    end
    local ok, value = pcall(call, s, new_other())
    if when == "after" then
      meddle(s)
    end
    outcomes[outcome(s, ok, value)] = true
    s:release()
  end
  return outcomes
end

describe("a call on a storage", function()
  for name, meddle in pairs(MEDDLINGS) do
    it("comes wholly before or after a finalizer that " .. name, function()
      local path = support.tmpdir() .. "/array"
      for _, source in ipairs(CALLS) do
        local call = compile(source, path)
        local allowed = serial_outcomes(call, meddle)
        interruptions.each_finalizer(function(strike)
          local s = new_subject()
          local function action()
            meddle(s)
          end
          local found = outcome(s, strike(action, call, s, new_other()))
          assert(allowed[found], ("%s gave %q"):format(source, found))
          s:release()
        end)
      end
    end)
  end
end)

describe("an error at any moment", function()
  it("leaves a storage as it was before the call or after it, and leaks nothing", function()
    local path = support.tmpdir() .. "/array"
    for _, source in ipairs(CALLS) do
      local call, done = compile(source, path), new_subject()
      local allowed = { [outcome(done, true)] = true }
      call(done, new_other())
      allowed[outcome(done, true)] = true
      interruptions.each_error(function(strike)
        local s = new_subject()
        strike(call, s, new_other())
        assert(allowed[outcome(s, true)], source)
        s:release()
      end)
    end
  end)
end)

describe("views made on both sides of a finalizer", function()
  it("are never the same object", function()
    local s = new_subject()
    interruptions.each_finalizer(function(strike)
      local inner = {}
      local _, outer = strike(function()
        for i = 1, 70 do -- more than there are blanks
          inner[i] = s:row(1)
        end
      end, s.row, s, 3)
      assert.equal(5, outer[1])
      for _, view in ipairs(inner) do
        assert(view[1] == 1)
      end
    end)
  end)
end)

describe("memory that a finalizer releases under an access", function()
  it("goes back as soon as the access has ended", function()
    interruptions.each_finalizer(function(strike)
      local s = new_subject()
      local weak = s:weak()
      local ok, problem = strike(function()
        s:release()
      end, function()
        return s[1], s[2]
      end)
      assert(ok or problem:find "released" and weak:expired())
      s:release()
      assert.is_true(weak:expired())
    end)
  end)

  it("is not touched by a compiled loop", function()
    local program = [[
      local shstore = require "shstore"
      for round = 1, 12 do
        if round == 7 then jit.off() jit.flush() end
        local s, junk = shstore.new("int64", 1000, { shared = ... }):fill(2 ^ 60), {}
        getmetatable(newproxy(true)).__gc = function() s:release() end
        local _, problem = pcall(function()
          for i = 0, math.huge do
            junk[1] = s[i % 1000 + 1]
            s[i % 1000 + 1] = junk[1]
          end
        end)
        assert(problem:find "released", problem)
      end
    ]]
    support.start(program, { args = { support.FD_OR_NAME } }):get()
  end)
end)
