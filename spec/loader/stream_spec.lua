local helpers = require "spec.loader.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, epoch, sources = helpers.drain_stream, helpers.stream_epoch, helpers.sources
local error_of = support.error_of

local function new_stream(options)
  return helpers.loader(helpers.streamed(options))
end

describe("a stream", function()
  it("gives its sources' items in order, with their positions", function()
    local batches, _, positions = epoch {}
    assert.same({ { 101, 102, 103, 201 }, { 202, 203, 204, 205 }, { 301, 302 } }, batches)
    assert.same({ { 1, 2, 3, 4 }, { 5, 6, 7, 8 }, { 9, 10 } }, positions)
    assert.equal(2, #epoch { drop_last = true })
    assert.same(
      { { 201, 202, 203, 204 } },
      (epoch { sources = sources(0, 4, 0), shard = { 0, 1 } })
    )
    assert.same({}, (epoch { sources = {}, shuffle = true }))
  end)

  it("gives the same batches and draws for any workers, and others in each epoch", function()
    local options = { sources = sources(30, 7, 22, 41), shuffle = true, shuffle_buffer = 9 }
    local expected = { epoch(options) }
    for workers = 0, 3 do
      options.workers, options.prefetch = workers, workers - workers % 2
      assert.same(expected, { epoch(options) })
    end
    local loader = new_stream(options)
    local second = drain(loader:epoch(2))
    assert.are_not.same(expected[1], second)
    assert.same(helpers.flatten((epoch { sources = options.sources })), helpers.sorted(second))
    assert.same(expected, { drain(loader:epoch(1)) })
  end)

  it("shuffles the sources, and moves no item forward by more than the buffer", function()
    local firsts, loader = {}, new_stream { shuffle = true, shuffle_buffer = 0, workers = 0 }
    for _ = 1, 30 do
      firsts[loader:epoch()().index[1]] = true
    end
    assert.same({ [101] = true, [201] = true, [301] = true }, firsts)
    local farthest = 0
    for place, item in
      ipairs(helpers.flatten((epoch { sources = sources(99), shuffle = true, shuffle_buffer = 5 })))
    do
      farthest = math.max(farthest, item - 100 - place)
    end
    assert.equal(4, farthest)
  end)

  it("hands sample any item that can be sent, as it was when it was read", function()
    local shared, large = shstore.new("int32", 1), ("x"):rep(20000)
    local loader = new_stream {
      sources = shstore.strings { "a" },
      batch_size = 6,
      shuffle = true,
      stream = function(source, number)
        return coroutine.wrap(function()
          local reused = { source = source, epoch = number }
          for i, value in ipairs { false, "short", large, { shared }, tostring } do
            reused.i, reused.value = i, value
            coroutine.yield(reused)
          end
          coroutine.yield(false)
        end)
      end,
      batch = function(items)
        local by_number = {}
        for _, item in ipairs(items) do
          by_number[item and item.i or 6] = item
        end
        by_number[4].value[1][1] = 7
        return by_number
      end,
    }
    local items = loader:epoch(3)()
    assert.same({ source = "a", epoch = 3, i = 1, value = false }, items[1])
    assert.same(
      { "short", large, tostring, false },
      { items[2].value, items[3].value, items[5].value, items[6] }
    )
    assert.equal(7, shared[1])
  end)

  it("takes the iterators of a for loop, and runs init where it reads", function()
    local prefix
    local loader = new_stream {
      sources = { { a = true } },
      init = function()
        prefix = "key "
      end,
      stream = function(source)
        return pairs { [prefix .. next(source)] = 1 }
      end,
      sample = function(item)
        return item
      end,
    }
    assert.same({ "key a" }, (loader:epoch()()))
  end)

  it("is read in one other process, a bounded way ahead", function()
    local read = shstore.new("int32", 1)
    local loader = new_stream {
      prefetch = 2,
      stream = function()
        return function()
          read:atomic_add(1, 1)
          return pools.pid()
        end
      end,
    }
    local iterator = loader:epoch()
    local pid = iterator().index[1]
    for _ = 2, 10 do
      assert.equal(pid, iterator().index[4])
    end
    loader:close()
    assert.are_not.equal(pools.pid(), pid)
    assert.is_true(read[1] <= 4 * (10 + 2 + 2))
  end)

  it("delivers what it has while a source waits, and is closed all the same", function()
    local gate = pools.gate()
    local loader = new_stream {
      stream = function(source)
        return source.id == 3 and pools.pass(gate) or helpers.count_up(source)
      end,
    }
    local iterator = loader:epoch()
    assert.same({ 201, 205 }, { iterator().index[4], iterator().index[4] })
    loader:close()
    assert.same({}, support.descendants())
  end)

  it("leaves the next epoch whole after a break", function()
    local loader = new_stream { sources = sources(50, 50) }
    for _ = 1, 20 do
      loader:epoch()()
    end
    assert.equal(100, #helpers.flatten((drain(loader:epoch()))))
  end)

  it("refuses options that do not go with it", function()
    for expected, options in pairs {
      ["size is for an indexed loader"] = { size = 3 },
      ["sampler is for an indexed loader"] = { sampler = print },
      ["elastic is for an indexed loader"] = { elastic = true },
      ["only with the option batches"] = { even = true },
      ["sources must be a list"] = { sources = "a.tar" },
      ["a key of sources must be"] = { sources = { train = "a.tar" } },
      ["sources is for a loader with a stream"] = { stream = "none" },
      ["shuffle_buffer is out of range"] = { shuffle_buffer = -1 },
      ["sources%[1%] is a coroutine"] = { sources = { coroutine.create(print) } },
    } do
      assert.matches(expected, error_of(new_stream, options))
      assert.same({}, support.descendants())
    end
    assert.matches(
      "a stream has no length",
      error_of(function()
        return #new_stream { workers = 0 }
      end)
    )
  end)
end)

describe("a sharded stream", function()
  local function random_items(source)
    local count_up = helpers.count_up { id = source.id, count = math.random(10, 20) }
    return count_up
  end

  it("gives each item to exactly one rank, however many sources there are", function()
    for count = 1, 7 do
      local options = { workers = 0, shuffle = true, stream = random_items }
      options.sources = sources(unpack(support.sequence(count)))
      local whole, parts = helpers.sorted((epoch(options))), {}
      for rank = 0, 2 do
        options.shard = { rank, 3 }
        parts[rank + 1] = helpers.flatten((epoch(options)))
        assert.is_true(#parts[rank + 1] >= 3 * count)
      end
      assert.same(whole, helpers.sorted(parts))
    end
  end)

  it("opens only its own sources where there are enough", function()
    local opened = shstore.new("int32", 5)
    for rank = 0, 1 do
      epoch {
        sources = sources(1, 1, 1, 1, 1),
        shard = { rank, 2 },
        stream = function(source)
          opened:atomic_add(source.id, 1)
          return helpers.count_up(source)
        end,
      }
    end
    assert.same({ 1, 1, 1, 1, 2 }, opened:totable())
  end)

  it("has exactly as many batches as it is told to, going over its own sources again", function()
    local function of_rank(rank)
      local loader = new_stream { sources = sources(3, 20), batches = 2, shard = { rank, 2 } }
      assert.equal(2, #loader)
      return (drain(loader:epoch()))
    end
    assert.same({ { 101, 102, 103, 101 }, { 102, 103, 101, 102 } }, of_rank(0))
    assert.same({ { 201, 202, 203, 204 }, { 205, 206, 207, 208 } }, of_rank(1))
    local items = helpers.flatten((epoch { batches = 5, shuffle = true }))
    local once = helpers.flatten((epoch {}))
    assert.same(
      { once, once },
      { helpers.sorted { { unpack(items, 1, 10) } }, helpers.sorted { { unpack(items, 11) } } }
    )
    assert.matches("no items for rank 0", error_of(epoch, { sources = sources(0), batches = 1 }))
  end)
end)

describe("a stream's state", function()
  local OPTIONS = { sources = sources(9, 4, 7), shuffle = true, shuffle_buffer = 6 }

  local function with(changes)
    local options = helpers.streamed(OPTIONS)
    for key, value in pairs(changes) do
      options[key] = value
    end
    return options
  end

  for name, batches in pairs { ["to its end"] = "none", ["of a set length"] = 7 } do
    it("resumes after any batch of an epoch " .. name .. ", with no sample run again", function()
      local expected = { drain(new_stream(with { batches = batches }):epoch(2)) }
      local loader = new_stream(with { batches = batches })
      local iterator = loader:epoch(2)
      for done = 0, #expected[1] - 1 do
        local runs = shstore.new("int32", 1)
        local resumed = new_stream(with {
          batches = batches,
          workers = done % 2,
          resume = shstore.decode(shstore.encode(loader:state())),
          fields = { index = "int64", draw = "int32" },
          sample = function(item, out)
            runs:atomic_add(1, 1)
            helpers.record(item, out)
          end,
        })
        for i, rest in ipairs { drain(resumed:epoch()) } do
          assert.same({ unpack(expected[i], done + 1) }, rest)
        end
        assert.equal(resumed:close():stats().samples, runs[1])
        iterator()
      end
      assert.is_nil(iterator())
      assert.same({ 3, 1 }, { loader:state().epoch, loader:state().batch })
    end)
  end

  it("is refused by a loader that would give another order", function()
    local saved = new_stream(with { workers = 0 }):state()
    for expected, changes in pairs {
      ["#sources = 3, but this loader has 2"] = { sources = sources(9, 4) },
      ["other sources"] = { sources = sources(4, 9, 7) },
      ["shuffle = true"] = { shuffle = false },
      ["shuffle_buffer = 6"] = { shuffle_buffer = 7 },
      ["batches = nil"] = { batches = 3 },
      ["world = 1"] = { shard = { 0, 2 } },
    } do
      changes.resume = saved
      assert.matches(expected, error_of(new_stream, with(changes)))
    end
  end)

  it("serves for sources that were moved to another folder, in the same order", function()
    local saved = new_stream({ workers = 0, sources = { "/a/x/0.tar", "/a/y/0.tar" } }):state()
    new_stream { workers = 0, sources = { "b/c/x/0.tar", "b/c/y/0.tar" }, resume = saved }
    local swapped = { sources = { "/a/y/0.tar", "/a/x/0.tar" }, resume = saved }
    assert.matches("in another order", error_of(new_stream, swapped))
  end)
end)
