local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function square(n)
  return n * n
end

local function describe_batches(new_pool)
  it("maps in order, whatever the length", function()
    local pool = new_pool()
    for _, length in ipairs { 0, 1, 7, 9, 20000 } do
      local results = pool:map(square, support.sequence(length))
      assert.equal(length, #results)
      for i = 1, length do
        assert(results[i] == i * i)
      end
    end
  end)

  it("keeps nil and false results of map in their places", function()
    local results = new_pool():map(function(n)
      return ({ [2] = false, [30] = "last" })[n]
    end, support.sequence(30))
    assert.same({ [2] = false, [30] = "last" }, results)
  end)

  it("fills the caller's own storages through map, and returns new ones", function()
    local own = {}
    for i = 1, 4 do
      own[i] = shstore.new("float32", 5)
    end
    local made = new_pool():map(function(storage)
      return storage:fill(4):clone():fill(5)
    end, own)
    for i = 1, 4 do
      assert.same({ 4, 5 }, { own[i][5], made[i][5] })
    end
  end)

  it("names the item of map that cannot be sent", function()
    local pool, list = new_pool(), support.sequence(100)
    list[57] = { co = coroutine.create(print) }
    assert.matches("list[57].co is a coroutine", error_of(pool.map, pool, type, list), 1, true)
  end)

  it("names the item of map whose result cannot be sent", function()
    local pool = new_pool()
    local problem = error_of(pool.map, pool, function(n)
      return { co = n == 57 and coroutine.create(print) }
    end, support.sequence(100))
    assert.matches("results[57].co is a coroutine", problem, 1, true)
  end)

  it("sends back no more results than parallel_for and broadcast give", function()
    local pool = new_pool()
    pool:parallel_for(3, function()
      return coroutine.create(print)
    end)
    local firsts = pool:broadcast(function()
      return 1, coroutine.create(print)
    end)
    assert.equal(1, firsts[1])
  end)

  it("counts the arguments of broadcast as its caller does", function()
    local pool, thread = new_pool(), coroutine.create(print)
    assert.matches("argument 2 is a coroutine", error_of(pool.broadcast, pool, type, 1, thread))
  end)

  it("leaves the callbacks of other jobs for poll", function()
    local pool, calls = new_pool(), 0
    pool:submit_to(1, square, 1):on_done(function()
      calls = calls + 1
    end)
    pool:broadcast(square, 1)
    pool:map(square, { 1 })
    pool:parallel_for(1, square)
    pool:imap(square, { 1 })()
    pool:imap(square, { 1 }, { ordered = false })()
    assert.same({ 0, true }, { calls, support.is_windows or posix.readable(pool:fd()) })
    assert.same({ 1, 1 }, { pool:poll(), calls })
  end)

  it("refuses a list that has no length", function()
    local pool = new_pool()
    assert.matches("list_or_iterator", error_of(pool.imap, pool, square, io.stdout))
  end)

  it("covers each index once in parallel_for", function()
    local pool = new_pool()
    for _, n in ipairs { 0, 1, 3, 1001 } do
      local visits = shstore.new("int32", n)
      pool:parallel_for(n, function(first, last, gap, step)
        assert(gap == nil and first <= last)
        for i = first, last do
          visits:atomic_add(i, step)
        end
      end, nil, 2)
      assert.same(shstore.new("int32", n):fill(2):totable(), visits:totable())
    end
  end)

  it("draws only prefetch items ahead in imap, and works after a break", function()
    local pool, drawn, taken = new_pool(), 0, {}
    local function endless()
      drawn = drawn + 1
      return drawn
    end
    for index, result in pool:imap(square, endless, { prefetch = 4 }) do
      taken[index] = result
      if index == 10 then
        break
      end
    end
    assert.same({ 1, 4, 9, 16, 25, 36, 49, 64, 81, 100 }, taken)
    assert.is_true(drawn <= 14)
    assert.equal(9, pool:call(square, 3))
  end)

  it("raises at the failed item of imap, and not before", function()
    local results = new_pool():imap(square, { 2, {}, 4 })
    assert.same({ 1, 4 }, { results() })
    assert.matches("arithmetic", error_of(results))
    assert.same({ 3, 16 }, { results() })
    assert.is_nil(results())
  end)

  it("fails an item of imap that cannot be sent in its turn, by its number", function()
    local results = new_pool():imap(string.upper, { "a", "b", coroutine.create(print), "d", "e" })
    assert.same({ { 1, "A" }, { 2, "B" } }, { { results() }, { results() } })
    assert.matches(
      "batches_spec.lua:%d+: cannot send: item 3 is a coroutine",
      error_of(function()
        results()
      end)
    )
    assert.same({ { 4, "D" }, { 5, "E" } }, { { results() }, { results() } })
    assert.is_nil(results())
  end)

  it("names a pool that a job has captured", function()
    local pool = new_pool()
    assert.matches(
      "upvalue pool is a pool",
      error_of(pool.call, pool, function()
        return #pool
      end)
    )
  end)

  it("gives each item once from an unordered imap", function()
    local seen = {}
    for index, result in new_pool():imap(square, support.sequence(300), { ordered = false }) do
      assert.is_nil(seen[index])
      seen[index] = math.sqrt(result)
    end
    assert.same(support.sequence(300), seen)
  end)
end

describe("a pool's batches (no workers)", function()
  describe_batches(function()
    return helpers.maker(helpers.USUAL) { workers = 0 }
  end)
end)

helpers.each_start(describe, "a pool's batches", function(new_pool, start)
  describe_batches(new_pool)

  it("broadcasts once to each worker", function()
    local pool = new_pool { workers = 3 }
    assert.equal(3, #pool)
    assert.same(pool:pids(), pool:broadcast(helpers.pid))
  end)

  it("lets a fast item pass a slow one in an unordered imap", function()
    local gate = helpers.gate()
    local results = new_pool():imap(function(item)
      return item == "slow" and helpers.pass(gate, item) or item
    end, { "slow", "fast" }, { ordered = false })
    assert.same({ 2, "fast" }, { results() })
    helpers.open(gate)
    assert.same({ 1, "slow" }, { results() })
  end)

  it("raises a failure only once none of its jobs is running", function()
    local pool = new_pool()
    for _, method in ipairs { "map", "parallel_for", "broadcast" } do
      local gate, ended = helpers.gate(), shstore.new("int32", 1)
      local function job(n)
        if (n or shstore.worker().id) == 1 then
          while gate:atomic_load(1) == 0 do
            gate:wait(1, 0, 0.001)
          end
          error "the first fails"
        end
        gate:atomic_add(1, 1)
        gate:wait(2, 0, 0.05)
        ended:atomic_store(1, 1)
      end
      local arguments = { map = { job, { 1, 2 } }, parallel_for = { 2, job }, broadcast = { job } }
      assert.matches("the first fails", error_of(pool[method], pool, unpack(arguments[method])))
      assert.equal(1, ended:atomic_load(1))
    end
  end)

  it("returns 100,000 storages under a limit of 64 descriptors", function()
    local added = support
      .fork(function()
        local pool = shstore.pool { workers = 2, start = start }
        local mappings = support.count_mappings()
        local storages = pool:map(function(n)
          return shstore.new("int32", 1):fill(n)
        end, support.sequence(100000))
        pool:close()
        for i = 1, 100000 do
          assert(storages[i][1] == i)
        end
        return support.count_mappings() - mappings
      end, { limits = { nofile = 64 } })
      :get()
    assert.is_true(added < 40)
  end)
end)

for name, workers in pairs { ["with workers"] = 2, ["with none"] = 0 } do
  describe("map's extra arguments, " .. name, function()
    local new_pool = helpers.maker()

    it("follow each item, nils included", function()
      for _, scoped in ipairs { false, true } do
        local pool, seen = new_pool { workers = workers, scoped = scoped }, shstore.new("int32", 50)
        local counts = pool:map(function(item, storage, settings, ...)
          storage[item] = item * settings.scale
          return select("#", ...)
        end, support.sequence(50), seen, { scale = 2 }, nil, nil)
        for i = 1, 50 do
          assert.same({ 2, 2 * i }, { counts[i], seen[i] })
        end
      end
    end)

    it("are named when they cannot be sent", function()
      local pool, bad = new_pool { workers = workers }, { co = coroutine.create(print) }
      local problem = support.error_of(pool.map, pool, print, { 1 }, 0, bad)
      assert.matches("cannot send: argument 2.co is a coroutine", problem)
    end)
  end)
end
