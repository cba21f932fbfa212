local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function is_released(storage)
  return tostring(storage):find "released" ~= nil
end

local function make(value)
  return shstore.new("int32", 1):fill(value)
end

local function describe_scopes(new_pool)
  it("releases a job's arguments, upvalues, results and the rest, but not what is kept", function()
    local upvalue = make(1)
    local pool = new_pool {
      workers = 1,
      scoped = true,
      init = function()
        shstore.worker().from_init = make(2)
      end,
    }
    local result = pool:call(function(argument)
      local seen =
        { argument, upvalue, make(3), make(4), make(5):keep(), shstore.worker().from_init }
      shstore.worker().seen = seen
      return seen[3]
    end, make(6))
    local released = pool:call(function()
      local list = {}
      for i, storage in ipairs(shstore.worker().seen) do
        list[i] = is_released(storage)
      end
      return list
    end)
    assert.same({ true, true, true, true, false, false }, released)
    assert.same({ 3, 1 }, { result[1], upvalue[1] })
  end)

  it("sends the storages of an error before it releases them", function()
    local pool = new_pool { scoped = true }
    assert.equal(
      7,
      error_of(pool.call, pool, function()
        error { make(7) }
      end)[1][1]
    )
  end)

  it("makes each item of map a scope", function()
    local items = {}
    for i = 1, 40 do
      items[i] = i
    end
    local results = new_pool({ workers = 1, scoped = true }):map(function(i)
      local earlier = shstore.worker().temporary
      shstore.worker().temporary = make(0)
      return make((i == 1 or is_released(earlier)) and i or 0)
    end, items)
    for i = 1, #items do
      assert.equal(i, results[i][1])
    end
  end)

  it("gives a result to the scope that asks for it, and to no other", function()
    local pool = new_pool { workers = 1 }
    local early, got = pool:submit(make, 1), {}
    local late = shstore.scope(function()
      local future = pool:submit(make, 2)
      got = {
        pool:submit(make, 3):get(),
        pool:call(make, 4),
        pool:map(make, { 5 })[1],
        pool:broadcast(make, 6)[1],
        select(2, pool:imap(make, { 7 })()),
      }
      future:wait()
      return future
    end)
    for i = 1, 5 do
      assert.is_true(is_released(got[i]))
    end
    assert.same({ 1, 2 }, { early:get()[1], late:get()[1] })
  end)

  it("leaves what a job keeps in its worker out of the caller's scope", function()
    local pool = shstore.scope(new_pool, { workers = 1 })
    shstore.scope(pool.call, pool, function(argument)
      shstore.worker().kept = { make(1), argument }
    end, make(2))
    assert.equal(
      3,
      pool:call(function()
        return shstore.worker().kept[1][1] + shstore.worker().kept[2][1]
      end)
    )
  end)
end

describe("scopes and a pool (no workers)", function()
  describe_scopes(function(options)
    options.workers = 0
    return helpers.maker(helpers.USUAL)(options)
  end)
end)

helpers.each_start(describe, "scopes and a pool", describe_scopes)

describe("a process that is short of heap", function()
  local PROGRAM = [[
    local shstore = require "shstore"
    -- With a Lua heap this large, an idle worker does not think its garbage worth a collection.
    local ballast = {}
    for i = 1, 60 do
      ballast[i] = tostring(i):rep(2 ^ 20)
    end
    local pool = shstore.pool { workers = 2 }
    local function make()
      return shstore.new("uint8", 10e6)
    end
    for turn = 1, 10 do
      %s
    end
    pool:close()
  ]]

  local function run(turn)
    support.start(PROGRAM:format(turn), { env = { SHSTORE_HEAP_LIMIT = tostring(2 ^ 24) } }):get()
  end

  it("has its workers drop their garbage", function()
    run [[
      local storage = make()
      pool:parallel_for(#storage, function(first) storage[first] = 1 end)
      storage:release()
    ]]
  end)

  it("has the other workers do so, if it is one", function()
    run "pool:submit_to(turn % 2 + 1, function() make() end):get()"
  end)
end)
