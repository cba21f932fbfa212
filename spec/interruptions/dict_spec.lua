local helpers = require "spec.dict.helpers"
local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"

local each_error, each_finalizer = interruptions.each_error, interruptions.each_finalizer

local Box = {}
shstore.register("interruptions.dict.Box", Box, {
  encode = function(box)
    return box.contents
  end,
  decode = function(contents)
    return setmetatable({ contents = contents }, Box)
  end,
})

--- A value whose encoding and decoding run Lua code, and whose copy needs an allocation.
local function make_value(number)
  local box = setmetatable({ contents = shstore.new("int32", 1):fill(number) }, Box)
  return { box = box, padding = ("x"):rep(5000) }
end

local function number_in(value)
  assert.equal(5000, #value.padding)
  return value.box.contents[1]
end

local function first_entry(dict)
  local next_entry, state = dict:pairs()
  return select(2, next_entry(state))
end

local READS = {
  get = function(dict)
    return dict:get "key"
  end,
  pairs = first_entry,
}

describe("an error at any moment", function()
  it("of making a dictionary leaves nothing behind", function()
    each_error(function(strike)
      local ok, dict = strike(shstore.dict, { bytes = 4096 })
      assert.is_true(not ok or dict:incr "n" == 1)
    end)
  end)

  it("of set stores the old value or the new, and the new if it returns", function()
    local dict = shstore.dict()
    each_error(function(strike)
      dict:set("key", make_value(1))
      local ok = strike(dict.set, dict, "key", make_value(2))
      local number = number_in(dict:get "key")
      assert.is_true(number == 2 or number == 1 and not ok)
    end)
  end)

  it("of incr counts at most once", function()
    local dict = shstore.dict()
    each_error(function(strike)
      local ok = strike(dict.incr, dict:set("n", 0), "n")
      assert.is_true(dict:get "n" == 1 or dict:get "n" == 0 and not ok)
    end)
  end)

  for name, read in pairs(READS) do
    it("of " .. name .. " leaves the value and its storage", function()
      local dict = shstore.dict():set("key", make_value(7))
      each_error(function(strike)
        local ok, value = strike(read, dict)
        assert.equal(7, number_in(ok and value or read(dict)))
      end)
    end)
  end
end)

describe("a finalizer at any moment", function()
  it("that uses a dictionary does not change what get and incr give", function()
    local dict = shstore.dict():set("text", "mine"):set("other", "theirs"):set("number", 5)
    local function meddle()
      assert(dict:get "other" == "theirs" and dict:incr("count", 1000) >= 1000)
    end
    each_finalizer(function(strike)
      local results = {}
      strike(meddle, function()
        results = { dict:get "text", dict:get "number", dict:incr("number", 0) }
      end)
      assert.same({ "mine", 5, 5 }, results)
    end)
  end)

  it("that writes too does not change what set stores", function()
    local dict = shstore.dict()
    each_finalizer(function(strike)
      strike(function()
        dict:set("other", make_value(3))
      end, dict.set, dict:clear(), "key", make_value(2))
      assert.equal(2, number_in(dict:get "key"))
    end)
  end)

  for name, read in pairs(READS) do
    it("that deletes the key lets " .. name .. " give its whole value, or none", function()
      local dict = shstore.dict()
      each_finalizer(function(strike)
        local value = make_value(7)
        dict:set("key", value)
        value.box.contents:release()
        strike(function()
          dict:set("key", nil)
        end, function()
          value = read(dict)
        end)
        assert.is_true(value == nil or number_in(value) == 7)
      end)
    end)
  end

  it("that releases the dictionary lets each call end, or raise that it was released", function()
    local function use(dict, value)
      dict:set("key", value):set("text", "text"):incr "n"
      return dict:get "key", dict:get "text", helpers.contents(dict), dict:clear()
    end
    each_finalizer(function(strike)
      local dict, value = shstore.dict(), make_value(7)
      strike(function()
        dict:release()
      end, function()
        local ok, problem = pcall(use, dict, value)
        assert(ok or problem:find "released", problem)
      end)
    end)
  end)
end)
