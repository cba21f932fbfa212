local ffi = require "ffi"
local helpers = require "spec.dict.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, error_of = support.assert_fails, support.error_of
local contents, AT_ONCE, LONG = helpers.contents, helpers.AT_ONCE, helpers.LONG

for place, options in pairs(helpers.PLACES) do
  describe("a dictionary (" .. place .. ")", function()
    it("gives back values of every kind", function()
      local dict = shstore.dict(options)
      local values = { "", "a\0b", ("x"):rep(70000), 0, -1.5, 1 / 0, true, false, { 1, a = { 2 } } }
      values[#values + 1] = { ("y"):rep(5000) }
      for i, value in ipairs(values) do
        assert.equal(dict, dict:set(i, value))
        assert.same({ value }, { dict:get(i) })
        assert.same(value, dict:set("again", value):get "again")
      end
      assert.same(values, contents(dict:set("again", nil)))
      local wide = ffi.new("uint64_t", 2 ^ 63) + 1
      assert.is_true(dict:set("wide", wide):get "wide" == wide)
      assert.equal("nan", tostring(dict:set("nan", 0 / 0):get "nan"))
      assert.equal(-1 / 0, 1 / dict:set("zero", -1 / (1 / 0)):get "zero")
      assert.equal(1, select("#", dict:get "absent"))
    end)

    it("tells keys apart as a table does", function()
      local dict, expected = shstore.dict(options), {}
      local one = ffi.string(ffi.new("double[1]", 1), 8)
      for i, key in ipairs { 1, "1", one, true, "\1", false, "", 0, 0.5, 1 / 0, ("k"):rep(3000) } do
        dict:set(key, i)
        expected[key] = i
      end
      assert.same(expected, contents(dict))
      assert.equal(expected[0], dict:get(-1 / (1 / 0)))
      assert.same({ 1 }, dict:set(-1 / (1 / 0), { 1 }):get(0))
    end)

    it("adds only what is absent", function()
      local dict = shstore.dict(options)
      assert.equal(dict, dict:add("key", false))
      assert_fails("EEXIST", "already has that key", dict:add("key", 2))
      assert_fails("EEXIST", "already has that key", dict:add("key", { 2 }))
      assert.is_false(dict:get "key")
      assert.equal(3, dict:set("key", nil):add("key", 3):get "key")
    end)

    it("counts from 0, and only with numbers", function()
      local dict = shstore.dict(options)
      assert.same({ 1, 2, -0.5 }, { dict:incr "n", dict:incr "n", dict:incr("n", -2.5) })
      assert.same({ 5, 6 }, { dict:incr(true, 5), dict:incr(true) })
      dict:set("text", "12345678")
      assert_fails("EINVAL", "not a number", dict:incr "text")
      assert.equal("12345678", dict:get "text")
    end)

    it("treats an expired key as absent", function()
      local dict = shstore.dict(options):set("stays", 1, LONG)
      for _, key in ipairs { "get", "add", "incr", "pairs" } do
        dict:set(key, 7, AT_ONCE)
      end
      assert.is_nil(dict:get "get")
      assert(dict:add("add", 2))
      assert.equal(1, dict:incr "incr")
      assert.same({ stays = 1, add = 2, incr = 1 }, contents(dict))
    end)

    it("keeps a key's time through incr, and replaces it at set", function()
      local dict = shstore.dict(options)
      dict:set("lasting", 1, 0.05):set("lasting", 2)
      dict:set("counted", 1):incr("counted", 1, AT_ONCE)
      dict:set("shortened", 1):set("shortened", 2, AT_ONCE)
      dict:incr("window", 1, 0.05)
      support.wait_until(function()
        return dict:incr("window", 1, AT_ONCE) == 1
      end, "the window to end")
      assert.same({ lasting = 2, counted = 2 }, contents(dict))
    end)

    it("is empty after clear, and as good as new", function()
      local dict = shstore.dict(options)
      for i = 1, 1000 do
        dict:set(i, i, LONG)
      end
      assert.same({}, contents(dict:clear()))
      assert.same({ a = 1 }, contents(dict:set("a", 1)))
    end)

    it("agrees with a table through random changes", function()
      local dict, model = shstore.dict(options), {}
      math.randomseed(16)
      for step = 1, 30000 do
        -- It fills and drains by turns, so that on the heap it grows and shrinks.
        local key, is_filling = math.random(500), step % 10000 < 5000
        local value = math.random() < 0.3 and step or ("v"):rep(2 ^ (math.random() * 10))
        local ttl = math.random() < 0.2 and AT_ONCE or nil
        value = math.random() < (is_filling and 0.9 or 0.02) and value or nil
        assert(dict:get(key) == model[key] and dict:set(key, value, ttl))
        model[key] = not ttl and value or nil
        if step % 2500 == 0 then
          assert.same(model, contents(dict))
        end
      end
    end)
  end)
end

describe("a dictionary's room", function()
  local SMALL = { shared = "name", bytes = 65536 }

  it("is 16 MiB by name, unless it is given", function()
    assert.equal(14, helpers.fill(shstore.dict { shared = "name" }, ("x"):rep(2 ^ 20)))
    assert.equal(1, shstore.dict({ shared = "name", bytes = 1 }):incr "n")
  end)

  it("when it is full, refuses every write that needs more and changes nothing", function()
    local dict = shstore.dict(SMALL)
    local count = helpers.fill(dict, "value")
    local before = contents(dict)
    assert.equal(1258, count)
    assert_fails("ENOSPC", "is full.* 65536", dict:set(1, ("x"):rep(100)))
    assert_fails("ENOSPC", "is full", dict:add("new", { 1 }))
    assert_fails("ENOSPC", "is full", dict:incr "new")
    assert.same(before, contents(dict))
    assert.equal(5, dict:set(1, 4):incr(1))
  end)

  it("serves a large value once small ones are deleted", function()
    local dict = shstore.dict(SMALL)
    local count = helpers.fill(dict, "value")
    for first = 1, 2 do
      for key = first, count, 2 do
        dict:set(key, nil)
      end
    end
    assert(dict:set("large", ("x"):rep(60000)))
  end)

  it("comes back from the keys that have expired, and from no other", function()
    local dict, kept = shstore.dict(SMALL), {}
    for i = 1, 20000 do
      assert(dict:set(i, "value", i % 100 == 0 and LONG or AT_ONCE))
      kept[i] = i % 100 == 0 and "value" or nil
    end
    assert.same(kept, contents(dict))
  end)

  it("on the heap grows past bytes, and shrinks again", function()
    local dict = shstore.dict { bytes = 1024 }
    local empty = support.live_bytes()
    local function fill()
      for i = 1, 20000 do
        assert(dict:set(i, i))
      end
      assert.is_true(support.live_bytes() > 900000)
    end
    fill()
    for i = 1, 20000 do
      assert(dict:get(i) == i and dict:set(i, nil))
    end
    assert.equal(empty, support.live_bytes())
    fill()
    dict:clear()
    for i = 1, 20000 do
      dict:set(i, i, AT_ONCE)
    end
    assert.equal(empty, support.live_bytes())
  end)

  it("on the heap ends at the heap's limit, with nothing lost", function()
    local script = [[
      local dict, value, count = require("shstore").dict(), ("x"):rep(10000), 0
      while dict:set(count + 1, value) do
        count = count + 1
      end
      assert(count > 300 and #dict == count and dict:get(1) == value)
      print(select(2, dict:set(0, value)))
    ]]
    local output = support.start(script, { env = { SHSTORE_HEAP_LIMIT = 2 ^ 23 } }):get()
    assert.matches("cannot grow.*SHSTORE_HEAP_LIMIT.*ENOSPC", output)
  end)
end)

describe("a dictionary's pairs", function()
  it("gives each lasting key once, while the table grows, shrinks and moves", function()
    local dict, seen, step = shstore.dict(), {}, 0
    for i = 1, 200 do
      dict:set(i, i)
    end
    for key in dict:pairs() do
      assert.is_nil(seen[key])
      seen[key] = true
      if type(key) == "number" then
        step = step + 1
        for i = 1, step % 50 == 10 and 5000 or step % 50 == 12 and 5000 or 0 do
          dict:set("passing" .. i, step % 50 == 10 or nil)
        end
        assert(step ~= 120 or dict:share "name")
      end
    end
    assert.equal(200, step)
  end)

  it("goes on from a key that was deleted", function()
    local dict, count = shstore.dict(), 0
    for i = 1, 1000 do
      dict:set("key" .. i, i)
    end
    for key in dict:pairs() do
      dict:set(key, nil)
      count = count + 1
    end
    assert.same({ 1000, 0 }, { count, #dict })
  end)

  -- Some ten pairs of so many keys have the same 32 bits of hash.
  it("misses none of the keys that have one hash", function()
    local dict, sum = shstore.dict(), 0
    for i = 1, 300000 do
      dict:set(i, true)
    end
    for key in dict:pairs() do
      sum = sum + key
    end
    assert.equal(300000 * 300001 / 2, sum)
  end)

  it("has an order of its own in each dictionary, since the hash is seeded", function()
    local function order()
      local dict, keys = shstore.dict(), {}
      for i = 1, 30 do
        dict:set(i, true)
      end
      for key in dict:pairs() do
        keys[#keys + 1] = key
      end
      return keys
    end
    assert.are_not.same(order(), order())
  end)
end)

describe("a dictionary's calls", function()
  it("raise for misuse, at the caller's line, and change nothing", function()
    local dict = shstore.dict():set("key", 1)
    local function refuses(pattern, method, ...)
      assert.matches(
        "table_spec.lua:%d+: .*" .. pattern,
        error_of(function(...)
          return (dict[method](...))
        end, ...)
      )
    end
    for _, method in ipairs { "get", "set", "add", "incr" } do
      refuses("key must be", method, dict, nil, 1)
      refuses("key must be", method, dict, 0 / 0, 1)
      refuses("key must be", method, dict, {}, 1)
      refuses("self must be a dictionary", method, "key", 1)
      refuses("self must be a dictionary", method, shstore.mutex(), "key", 1)
      refuses("released", method, shstore.dict():release(), "key", 1)
    end
    for _, ttl in ipairs { 0, -1, 0 / 0, "1", false } do
      refuses("ttl must be a positive number", "set", dict, "key", 2, ttl)
      refuses("ttl must be a positive number", "incr", dict, "key", 2, ttl)
    end
    refuses("the limit is 16777215", "set", dict, ("k"):rep(2 ^ 24), 1)
    refuses("n must be a number", "incr", dict, "key", "1")
    refuses("value is nil", "add", dict, "key")
    refuses("value.f is a function", "set", dict, "key", { f = function() end })
    refuses("or shstore.encode with", "set", dict, "key", print)
    refuses("or shstore.encode with", "set", dict, "key", setmetatable({}, {}))
    assert.same({ key = 1 }, contents(dict))
    assert.matches("bytes is out of range", error_of(shstore.dict, { bytes = 0 }))
    assert.matches("size", error_of(shstore.dict, { size = 1 }))
    assert.matches('"heap" or "name"', error_of(shstore.dict, { shared = "fd" }))
  end)

  it("give numbers that later calls do not change, when compiled", function()
    local dict, rises = shstore.dict():set("n", 0), 0
    support.assert_compiled(function()
      for _ = 1, 2000 do
        local before = dict:get "n"
        rises = rises + (dict:incr "n" > before and 1 or 0)
      end
    end)
    assert.equal(2000, rises)
  end)

  it("compile into loops", function()
    local dict, total = shstore.dict():set("text", "abc"):set("flag", true), 0
    support.assert_compiled(function()
      for i = 1, 2000 do
        dict:set("number", i):set(i, "text", LONG):set(-i, false):set(-i, nil)
        total = total + dict:get "number" + #dict:get "text" + dict:incr "count" + #dict
        total = total + (dict:get "flag" and not dict:get "absent" and not dict:add(i, 1) and 1)
      end
    end)
    assert.equal(3 * 2001 * 1000 + 8 * 2000, total)
  end)
end)
