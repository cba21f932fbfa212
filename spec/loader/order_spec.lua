local helpers = require "spec.loader.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, flatten, new_loader = helpers.drain, helpers.flatten, helpers.loader
local error_of = support.error_of

describe("a loader's shuffle", function()
  it("is a permutation that differs between epochs and seeds", function()
    local loader = new_loader { size = 1000, batch_size = 64, shuffle = true }
    local first, second = drain(loader:epoch()), drain(loader:epoch())
    assert.same(support.sequence(1000), helpers.sorted(first))
    assert.same(support.sequence(1000), helpers.sorted(second))
    assert.not_same(first, second)
    assert.same(first, (drain(loader:epoch(1))))
    assert.same(second, (drain(loader:epoch())))
    local options = { size = 1000, batch_size = 64, shuffle = true, seed = "none" }
    assert.not_same(helpers.epoch(options), (helpers.epoch(options)))
  end)

  it("gives each order equally often", function()
    local loader = new_loader { size = 4, workers = 0, shuffle = true, batch = tostring }
    local counts, epochs = {}, 4800
    for _ = 1, epochs do
      local order = select(2, loader:epoch()()):bytes()
      counts[order] = (counts[order] or 0) + 1
    end
    local orders, chi_squared = 0, 0
    for _, count in pairs(counts) do
      orders, chi_squared = orders + 1, chi_squared + (count - epochs / 24) ^ 2 / (epochs / 24)
    end
    assert.equal(24, orders)
    assert.is_true(chi_squared < 49.7) -- the 99.9th percentile, with 23 degrees of freedom
  end)

  it("needs no Lua memory for 100 million indices", function()
    local loader = new_loader { size = 1e8, batch_size = 100, shuffle = true, workers = 0 }
    local before = collectgarbage "count"
    local iterator = loader:epoch()
    local indices = helpers.sorted { select(2, iterator()):totable() }
    assert.is_true(collectgarbage "count" - before < 1024)
    assert.same({ 1e6, true, true }, { #loader, indices[1] < 1e7, indices[100] > 9e7 })
  end)

  it("is the same in the slots that more than 2^32 indices need", function()
    local native = require "shstore.native.loader"
    local narrow, wide = shstore.new("uint32", 100), shstore.new("int64", 100)
    native.draw(native.shuffle(1), narrow, 100)
    native.draw(native.shuffle(1), wide, 100)
    assert.same(narrow:totable(), wide:totable())
  end)
end)

describe("math.random in a loader", function()
  local function three_epochs(workers)
    local loader = new_loader {
      size = 600,
      batch_size = 300, -- enough for the loop over samples to be compiled
      workers = workers,
      fields = { first = "float64", second = "float64" },
      sample = function(_, out)
        out.first[1], out.second[1] = math.random(), math.random()
        math.random()
      end,
    }
    local draws = {}
    for _ = 1, 3 do
      for batch in loader:epoch() do
        table.insert(draws, batch.first:totable())
        table.insert(draws, batch.second:totable())
      end
    end
    return flatten(draws)
  end

  it("differs between samples and epochs, and not between worker counts", function()
    local draws, seen, sum = three_epochs(0), {}, 0
    for _, draw in ipairs(draws) do
      assert(not seen[draw])
      seen[draw], sum = true, sum + draw
    end
    assert.near(0.5, sum / 3600, 0.02)
    assert.same(draws, three_epochs(1))
    assert.same(draws, three_epochs(4))
  end)

  it("is the same without the JIT", function()
    local options = { size = 2000, batch_size = 500 }
    local _, compiled = helpers.epoch(options)
    function options.init()
      jit.off()
      jit.flush()
    end
    assert.same(compiled, (select(2, helpers.epoch(options))))
  end)

  it("differs between the repeats of one index, and between ranks", function()
    local function draws(rank)
      local function sampler()
        return { 1, 1, 1, 1 }
      end
      return select(2, helpers.epoch { sampler = sampler, shard = { rank, 2 } })[1]
    end
    assert.not_equal(draws(0)[1], draws(0)[2])
    assert.not_same(draws(0), draws(1))
  end)

  it("leaves the caller's stream as it was, even when the sampler raises", function()
    math.randomseed(5)
    local expected = math.random()
    math.randomseed(5)
    local function sampler(epoch)
      local index = math.random(10)
      assert(epoch == 1, "no more")
      return { index }
    end
    local loader = new_loader { workers = 0, sampler = sampler, shuffle = true, seed = "none" }
    drain(loader:epoch())
    assert.matches("no more", error_of(loader.epoch, loader))
    assert.equal(expected, math.random())
  end)

  it("is seeded for each sample even if the host has its own", function()
    support
      .start([[
      local state = 1
      function math.randomseed(seed) state = seed end
      function math.random(n) state = (state * 48271) % 2147483647 return state % n end
      local helpers, shstore = require "spec.loader.helpers", require "shstore"
      local function draws(workers)
        local loader = shstore.loader(helpers.options { workers = workers, start = "fork" })
        return helpers.flatten((select(2, helpers.drain(loader:epoch()))))
      end
      assert(table.concat(draws(0), " ") == table.concat(draws(3), " "))
      assert(draws(1)[1] ~= draws(1)[2])
    ]])
      :get()
  end)
end)

describe("a sampler", function()
  local function giving(result, options)
    options = options or {}
    function options.sampler()
      return result
    end
    return (helpers.epoch(options))
  end

  it("may give a table, a storage or a list of batches", function()
    assert.same({ { 9, 9, 1, 2 }, { 3 } }, giving { 9, 9, 1, 2, 3 })
    assert.same({ { 9, 1 } }, giving(shstore.from("uint8", { 9, 1 })))
    assert.same({ { 2 ^ 40 } }, giving({ 2 ^ 40 }, { size = "none" }))
    local lists = { { 1, 2, 3, 4, 5 }, {}, shstore.from("int32", { 7 }) }
    assert.same({ { 1, 2, 3, 4, 5 }, { 7 } }, giving(lists))
    assert.same({}, giving {})
  end)

  it("has its indices or its batches shuffled", function()
    local indices = giving({ 2, 4, 6, 8, 10 }, { shuffle = true })
    assert.same({ 2, 4, 6, 8, 10 }, helpers.sorted(indices))
    assert.not_same({ 2, 4, 6, 8, 10 }, flatten(indices))
    local batches = giving({ { 1, 2 }, { 3, 4 }, { 5, 6 }, { 7, 8 } }, { shuffle = true })
    assert.not_same(support.sequence(8), flatten(batches))
    for _, batch in ipairs(batches) do
      assert.equal(batch[1] + 1, batch[2])
    end
  end)

  it("decides the length of each epoch", function()
    local loader = new_loader { batch_size = 1, sampler = support.sequence }
    assert.equal(1, #loader)
    drain(loader:epoch())
    assert.equal(2, #loader)
    loader:epoch(5)
    assert.equal(5, #loader)
  end)

  it("is told which entry is wrong", function()
    for expected, result in pairs {
      ["result[2] is out of range: got 11"] = { 1, 11 },
      ["result[1] is out of range: got 0"] = shstore.new("int8", 1),
      ["result[2][1] must be an integer"] = { { 1 }, { 1.5 } },
      ["result[2] must be a list"] = { { 1 }, 2 },
      ["result must be a table or a storage"] = 7,
    } do
      assert.matches(expected, error_of(giving, result), 1, true)
    end
  end)
end)

describe("a loader with options drawn at random", function()
  local function chance()
    return math.random(2) == 1
  end

  local function random_options()
    local size, world, faulty = math.random(0, 60), math.random(3), math.random(4, 20)
    local options = {
      size = size,
      batch_size = math.random(9),
      seed = math.random(1e9),
      shuffle = chance(),
      drop_last = chance(),
      even = chance(),
      shard = chance() and { math.random(world) - 1, world } or nil,
      on_error = "skip",
      fields = { index = "int64", draw = "int32" },
    }
    function options.sample(index, out)
      helpers.record(index, out)
      assert(math.random(faulty) > 1)
    end
    options.sampler = size > 0
        and chance()
        and function()
          return {
            math.random(size),
            math.random(size),
            unpack(support.sequence(math.random(size))),
          }
        end
      or nil
    return options
  end

  it("gives the same epoch for any workers and prefetch, across a stop and a resume", function()
    for seed = 1, tonumber(os.getenv "SPEC_SEEDS") or 25 do
      math.randomseed(seed)
      local options = random_options()
      options.workers = 0
      local batches, draws = helpers.epoch(options)
      options.workers, options.prefetch = math.random(3), math.random(0, 5)
      local stopped, taken = new_loader(options), math.random(0, math.max(#batches - 1, 0))
      local iterator, left = stopped:epoch(), taken
      local head, head_draws = drain(function()
        left = left - 1
        if left >= 0 then
          return iterator()
        end
      end)
      options.workers, options.resume = math.random(0, 2), stopped:close():state()
      local tail, tail_draws = {}, {}
      if #stopped > 0 then -- an epoch with no batches is over as it begins
        tail, tail_draws = helpers.epoch(options)
      end
      assert.same({ seed, batches }, { seed, flatten { head, tail } })
      assert.same({ seed, draws }, { seed, flatten { head_draws, tail_draws } })
    end
  end)
end)

describe("a sampler's indices", function()
  it("may be 64-bit cdata", function()
    local int64 = require("ffi").typeof "int64_t"
    local loader = new_loader {
      batch_size = 2,
      sampler = function()
        return { int64(3), int64(1) }
      end,
    }
    assert.same({ { 3, 1 } }, (drain(loader:epoch())))
  end)
end)
