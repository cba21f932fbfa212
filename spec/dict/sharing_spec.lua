local channels = require "spec.channels.helpers"
local helpers = require "spec.dict.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, contents = support.assert_fails, helpers.contents

for place, options in pairs(helpers.PLACES) do
  describe("a dictionary that processes share (" .. place .. ")", function()
    it("loses no count and no key, and gives each add to one of them", function()
      local dict, children, won = shstore.dict(options), {}, 0
      for id = 1, 3 do
        children[id] = support.fork(function()
          local added = 0
          for i = 1, 3000 do
            assert(dict:incr "count" and dict:set(id * 10000 + i, id))
            added = added + (dict:add(i, id) and 1 or 0)
          end
          return added
        end)
      end
      for _, child in ipairs(children) do
        won = won + child:get()
      end
      assert.same({ 9000, 3000, 12001 }, { dict:get "count", won, #dict })
    end)

    it("is opened by an unrelated program, whose keys outlive it", function()
      local dict = shstore.dict(options):set("count", 2000)
      local script = [[
        local dict = assert(require("shstore").open(...))
        for i = 1, dict:get "count" do
          assert(dict:set(i, { i }))
        end
      ]]
      support.start(script, { args = { dict:share() } }):get()
      assert.same({ 2001, { 2000 } }, { #dict, dict:get(2000) })
      assert.equal(place, dict:sharing())
      assert.equal(dict, shstore.open(dict:share()))
    end)

    it("keeps a storage for any number of readers, until its key goes", function()
      local dict = shstore.dict(options)
      local function keep(key, ttl)
        local storage = shstore.from("int32", { 7 }, { shared = place })
        local handle = storage:share()
        assert(dict:set(key, { storage }, ttl))
        storage:release()
        return handle
      end
      local function assert_gone(handle)
        support.collect()
        assert_fails("ESTALE", "gone", shstore.open(handle))
      end
      local replaced, deleted, cleared = keep "replaced", keep "deleted", keep "cleared"
      local writer = support.fork(function()
        dict:get("replaced")[1][1] = 8
      end)
      writer:get()
      local read = dict:get("replaced")[1]
      dict:set("replaced", 1):set("deleted", nil)
      assert.equal(8, read[1])
      read:release()
      assert_gone(replaced)
      assert_gone(deleted)
      local expired = keep("expired", helpers.AT_ONCE)
      dict:set("any", 1)
      assert_gone(expired)
      assert.equal(7, contents(dict).cleared[1][1])
      dict:clear()
      assert_gone(cleared)
      local left = keep "left"
      dict:release()
      assert_gone(left)
    end)

    it("keeps the storage of a process that was killed, also as it grows", function()
      channels.require_outliving(place)
      local dict = shstore.dict(options)
      local child = channels.fork_and_linger(function()
        dict:set("storage", shstore.from("int32", { 7 }, { shared = place }))
      end)
      child:kill():wait()
      for i = 1, 1000 do
        dict:set(i, i)
      end
      shstore.trim()
      assert.equal(7, dict:get("storage")[1])
    end)

    it("holds nothing for a write that it refuses", function()
      local dict, storage = shstore.dict(options):set("key", 1), shstore.new("uint8", 1)
      local handle = storage:share()
      assert_fails("EEXIST", "already", dict:add("key", storage))
      storage:release()
      assert_fails("ESTALE", "gone", shstore.open(handle))
    end)

    it("holds storages of every other method, again and again", function()
      local dict = shstore.dict(options)
      for _, method in ipairs { "heap", support.FD_OR_NAME, "name", false } do
        dict:set("key", shstore.from("int32", { 7 }, { shared = method }))
        for _ = 1, 2 do
          support.collect()
          assert.equal(7, dict:get("key")[1])
        end
      end
    end)
  end)
end

describe("a dictionary", function()
  it("goes to workers, and holds other shared objects", function()
    local pool, dict = shstore.pool { workers = 1 }, shstore.dict()
    dict:set("inner", shstore.dict()):set("replies", shstore.channel())
    pool:call(function()
      dict:get("replies"):send(dict:get("inner"):incr("n", 5))
    end)
    pool:close()
    assert.same({ 5, 5 }, { dict:get("replies"):receive(0), dict:get("inner"):get "n" })
  end)

  it("that has grown is shared with workers of every start method", function()
    for _, start in ipairs(support.is_windows and { "spawn" } or { "fork", "fresh", "spawn" }) do
      local dict = shstore.dict():set("large", ("x"):rep(10000))
      local pool = shstore.pool { workers = 1, start = start }
      pool:call(function()
        dict:set("larger", dict:get("large"):rep(10))
      end)
      pool:close()
      assert.equal(100000, #dict:get "larger")
    end
  end)

  it("moves to a name with its keys, times and storages", function()
    local dict, name = shstore.dict { bytes = 2 ^ 18 }, support.unique_name()
    for i = 1, 1000 do
      dict:set(i, i, i > 500 and helpers.AT_ONCE or helpers.LONG)
    end
    dict:set("storage", shstore.from("int32", { 7 }))
    local taken = shstore.dict { name = name, bytes = 1 }
    assert_fails("EEXIST", "taken", dict:share("name", { name = name }))
    assert_fails("EEXIST", "taken", shstore.dict { name = name })
    taken:release()
    assert(dict:share("name", { name = name }))
    support.collect()
    local script = [[
      local dict = assert(require("shstore").open(...))
      io.write(#dict, " ", dict:get(500), " ", dict:get("storage")[1])
    ]]
    assert.equal("501 500 7", support.start(script, { args = { name } }):get())
    assert_fails("ENOSPC", "262144", dict:set("large", ("x"):rep(2 ^ 18)))
  end)

  it("stays on the heap if it would not fit its name", function()
    local dict = shstore.dict({ bytes = 4096 }):set("large", ("x"):rep(5000))
    assert.matches("cannot move to a name.*4096", support.error_of(dict.share, dict, "name"))
    assert.same({ "heap", 5000 }, { dict:sharing(), #dict:get "large" })
  end)

  it("persists with its storages, and `shstore ls` knows it", function()
    local name = support.unique_name()
    local script = [[
      local shstore = require "shstore"
      local dict = assert(shstore.dict { name = ..., persist = true, bytes = 4096 })
      dict:set("storage", shstore.from("uint8", { 9 }, { shared = "name" }))
    ]]
    local env, program = { SHSTORE_GRACE = 0 }, support.build .. "/bin/shstore"
    support.start(script, { args = { name }, env = env }):get()
    support.start({ program, "gc" }, { env = env }):get()
    assert.matches(
      name:gsub("%p", "%%%0") .. "[^\n]* dictionary ",
      support.start({ program, "ls" }):get()
    )
    local dict = assert(shstore.open(name))
    assert.equal(9, dict:get("storage")[1])
    assert(shstore.unlink(name))
  end)

  it("says which value cannot be read, and lets it be replaced", function()
    local dict, name = shstore.dict(), support.unique_name()
    dict:set("lost", shstore.new("uint8", 1, { name = name }))
    support.collect()
    assert(shstore.unlink(name))
    assert_fails("ESTALE", "gone", dict:get "lost")
    assert.matches('the value at the key .*"lost".*gone', support.error_of(contents, dict))
    assert.same({ lost = 1 }, contents(dict:set("lost", 1)))
  end)

  it("is collected in time, by the size that it has grown to", function()
    local value, most = ("x"):rep(2 ^ 22), 0
    for _ = 1, 60 do
      shstore.dict():set("key", value)
      most = math.max(most, shstore.stats().live_bytes)
    end
    assert.is_true(most < 2 ^ 28)
  end)
end)
