local helpers = require "spec.loader.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local error_of, new_loader = support.error_of, helpers.loader

local function is_live(storage)
  return (pcall(storage.size, storage))
end

local function make(index)
  return shstore.new("int32", 2 ^ 14):fill(index)
end

local KINDS = {
  fields = {
    fields = { x = { "int32", 2 ^ 14 }, ragged = { "int32", -1, lengths = "n" }, value = "value" },
    sample = function(index)
      make(0)
      assert(index % 7 ~= 0, make(0))
      return { x = make(index), ragged = make(index), value = { make(index) } }
    end,
    storages = function(batch)
      return { batch.x, batch.ragged, batch.n, batch.value[1][1] }
    end,
  },
  results = {
    batch = function(indices)
      make(0)
      return { make(indices[1]), indices }
    end,
    storages = function(batch)
      return batch
    end,
  },
}

for name, kind in pairs(KINDS) do
  describe("a scoped loader with " .. name, function()
    local function loader_with(options)
      options.fields, options.sample, options.batch = kind.fields, kind.sample, kind.batch
      options.scoped, options.on_error = true, "skip"
      return new_loader(options)
    end

    it("releases a batch when the next is asked for, unless it is kept", function()
      local loader = loader_with { size = 12 }
      local iterator = loader:epoch()
      local kept = kind.storages((iterator()))[1]:keep()
      for _, ask in ipairs {
        iterator,
        function()
          return loader:epoch()()
        end,
      } do
        local batch, indices = iterator()
        local storages = { indices, unpack(kind.storages(batch)) }
        for _, storage in ipairs(storages) do
          assert.is_true(is_live(storage))
        end
        ask()
        for _, storage in ipairs(storages) do
          assert.matches("scope has ended.*keep", error_of(storage.size, storage))
        end
        iterator = loader:epoch()
      end
      assert.equal(1, kept[1])
    end)

    it("releases the last batch as the loop ends, but not when the loader is closed", function()
      local loader, last = loader_with {}, nil
      for _, indices in loader:epoch() do
        last = indices
      end
      local _, indices = loader:epoch()()
      loader:close()
      assert.same({ false, true }, { is_live(last), is_live(indices) })
    end)

    for workers = 0, 1 do
      it(("needs no collector, with %d workers"):format(workers), function()
        local loader = loader_with { size = 400, workers = workers, prefetch = 1 }
        loader:broadcast(collectgarbage, "stop")
        collectgarbage "stop"
        support.defer(function()
          collectgarbage "restart"
        end)
        local before, peak = shstore.stats().live_bytes, 0
        for _ in loader:epoch() do
          peak = math.max(peak, shstore.stats().live_bytes - before)
        end
        assert.is_true(peak > 2 ^ 16 and peak < 50 * 2 ^ 16, peak)
      end)
    end
  end)
end

describe("a scoped loader's sample", function()
  it("loses what it made and did not keep, and nothing of init's", function()
    local of_init, kept, lost
    local loader = new_loader {
      scoped = true,
      workers = 1,
      init = function()
        of_init = make(1)
      end,
      sample = function(index)
        local was_live = lost and is_live(lost)
        kept, lost = kept or make(2):keep(), make(3)
        return index > 1 and { of_init[1], kept[1], was_live }
      end,
    }
    for batch in loader:epoch() do
      assert.same({ 1, 2, false }, batch[2])
    end
  end)

  it("is handed a stream's storages, which then go too", function()
    local loader = new_loader(helpers.streamed {
      scoped = true,
      workers = 1,
      stream = function(source)
        local next_item = helpers.count_up(source)
        return function()
          local item = next_item()
          return item and make(item)
        end
      end,
      sample = function(item)
        shstore.worker().first = shstore.worker().first or item
        return { item, is_live(shstore.worker().first) }
      end,
    })
    local iterator = loader:epoch()
    assert.equal(101, iterator()[1][1][1])
    local second = iterator()[1]
    assert.same({ 202, false }, { second[1][1], second[2] })
  end)
end)

describe("a loader inside a scope", function()
  for name, options in pairs {
    indexed = {
      shuffle = true,
      sampler = function()
        return support.sequence(10)
      end,
    },
    ["with no workers"] = { workers = 0, shuffle = true },
    streamed = helpers.streamed {},
  } do
    it("hands the scope its batch, and nothing that it has made ahead: " .. name, function()
      local loader = shstore.scope(new_loader, options)
      local iterator, count = shstore.scope(loader.epoch, loader), 0
      for _ = 1, 3 do
        local handed
        shstore.scope(function()
          handed = iterator().index
          count = count + #handed
        end)
        assert.is_false(is_live(handed))
      end
      assert.equal(10, count)
    end)
  end

  it("hands it the storages that a worker returned", function()
    local iterator = new_loader({ sample = make }):epoch()
    for first = 1, 9, 4 do
      local handed
      shstore.scope(function()
        handed = iterator()[1]
        assert.equal(first, handed[1])
      end)
      assert.is_false(is_live(handed))
    end
  end)
end)

describe("a loader's collect_seconds", function()
  it("grows with dropped batches, and not with scoped ones", function()
    local function seconds(scoped)
      local fields = { x = { "uint8", 2 ^ 22 } }
      local loader =
        new_loader { size = 200, scoped = scoped, zero = false, fields = fields, sample = tostring }
      helpers.drain(loader:epoch()) -- memory that grows for the first time is always paced
      local before = loader:stats().collect_seconds
      helpers.drain(loader:epoch())
      return loader:stats().collect_seconds - before
    end
    assert.is_true(seconds(false) > 0)
    assert.equal(0, seconds(true))
  end)
end)
