local helpers = require "spec.loader.helpers"
local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"
local support = require "spec.support"

-- Without SPEC_EXHAUSTIVE, every so many moments are tried. Some turns start processes.
local STRIDE, LONG_STRIDE = 101, 503
local FIELDS = { index = "int64", draw = "int32" }

local function allowing_time(sweep)
  return function(turn, stride)
    support.allow_seconds(600)
    sweep(turn, stride)
  end
end

local each_error = allowing_time(interruptions.each_error)
local each_finalizer = allowing_time(interruptions.each_finalizer)

local function sample(index, out)
  helpers.record(index, out)
  return { ragged = { index }, value = shstore.from("int32", { index }) }
end

local KINDS = {
  ["shuffled and scoped"] = { size = 3, shuffle = true, scoped = true },
  ["out of order, with a sample that is skipped"] = {
    size = 3,
    ordered = false,
    on_error = "skip",
    fields = FIELDS,
    sample = function(index, out)
      helpers.record(index, out)
      assert(index ~= 1)
    end,
  },
  ["with no workers, a sampler and returned fields"] = {
    workers = 0,
    scoped = true,
    sampler = function()
      return { { math.random(8) }, { 9, 10 } }
    end,
    fields = { index = "int64", draw = "int32", ragged = { "int8", -1 }, value = "value" },
    sample = sample,
  },
  streamed = helpers.streamed { sources = helpers.sources(1, 2), shuffle = true },
  ["streamed with no workers"] = helpers.streamed { sources = helpers.sources(3), workers = 0 },
}

--- Adds a batch to a list of texts, one for each sample.
local function note(seen, batch)
  for row = 1, batch and #batch.index or 0 do
    table.insert(seen, batch.index[row] .. ":" .. batch.draw[row])
    assert(not batch.value or batch.value[row][1] == batch.ragged[row])
  end
end

local function finish(seen, iterator)
  for batch in iterator do
    note(seen, batch)
  end
  table.sort(seen)
  return table.concat(seen, " ")
end

local function new_loader(options)
  options.batch_size, options.prefetch, options.workers = 2, 1, options.workers or 1
  local loader = helpers.loader(options)
  return loader, finish({}, loader:epoch(1))
end

local function stream_place()
  return math.random(), shstore.worker()
end

for name, options in pairs(KINDS) do
  describe("a loader that is " .. name, function()
    for before = 0, 2 do
      it(("loses and repeats nothing to an error in step %d"):format(before + 1), function()
        local loader, expected = new_loader(options)
        math.randomseed(1)
        local place = stream_place()
        each_error(function(strike)
          local iterator, seen, samples = loader:epoch(1), {}, loader:stats().samples
          for _ = 1, before do
            note(seen, (iterator()))
          end
          math.randomseed(1)
          local ok, batch = strike(iterator)
          assert(
            stream_place() == place and not shstore.worker(),
            "the caller was left as a worker"
          )
          note(seen, ok and batch)
          assert(finish(seen, iterator) == expected and loader:stats().samples == samples + #seen)
        end, STRIDE)
      end)
    end

    it("has one epoch or the other after an error in starting one", function()
      local loader, expected = new_loader(options)
      each_error(function(strike)
        loader:epoch(5)()
        local ok, iterator = strike(loader.epoch, loader, 1)
        assert(options.ordered == false or loader:state().epoch == (ok and 1 or 5))
        assert(finish({}, ok and iterator or loader:epoch(1)) == expected)
      end, STRIDE)
    end)

    it("gives each batch once when a finalizer takes one", function()
      local loader, expected = new_loader(options)
      each_finalizer(function(strike)
        local iterator, seen = loader:epoch(1), {}
        local function take(ok, batch)
          assert(ok or batch:find "while it .* a batch", batch)
          note(seen, ok and batch)
        end
        take(strike(function()
          take(pcall(iterator))
        end, iterator))
        assert(finish(seen, iterator) == expected)
      end, STRIDE)
    end)

    it("gives a whole epoch to a finalizer that starts one", function()
      local loader, expected = new_loader(options)
      each_finalizer(function(strike)
        local iterator, seen, new = loader:epoch(1), {}, nil
        local ok, problem = strike(function()
          new = loader:epoch(1)
          note(seen, (new()))
        end, iterator)
        assert(ok or problem:find "later call of epoch" or problem:find "a finalizer", problem)
        assert(not new or finish(seen, new) == expected)
      end, STRIDE)
    end)
  end)
end

for _, name in ipairs { "shuffled and scoped", "streamed", "streamed with no workers" } do
  describe("closing a loader that is " .. name, function()
    local function begun()
      local options = helpers.options(KINDS[name])
      options.batch_size, options.prefetch, options.workers = 1, 1, KINDS[name].workers or 1
      options.start = "fresh"
      local loader = shstore.loader(options)
      local iterator = loader:epoch()
      iterator()
      return loader, iterator
    end

    it("can be finished after an error", function()
      each_error(function(strike)
        local loader = begun()
        strike(loader.close, loader)
        assert(loader:close():state().batch == 2 and #support.descendants() == 0)
      end, LONG_STRIDE)
    end)

    it("from a finalizer ends the loop, or lets it have the batch", function()
      each_finalizer(function(strike)
        local loader, iterator = begun()
        local ok, batch = strike(function()
          loader:close()
        end, iterator)
        assert(ok and #batch.index == 1 or batch:find "the loader is closed", batch)
        assert(loader:close():state().batch == (ok and 3 or 2) and #support.descendants() == 0)
      end, LONG_STRIDE)
    end)
  end)
end

describe("a loader's other calls", function()
  it("pass an error on, and leave the epoch whole", function()
    local loader, expected = new_loader(KINDS["shuffled and scoped"])
    local function ask()
      return loader:state(), loader:stats(), #loader, loader:shard(), loader:broadcast(os.time)
    end
    each_error(function(strike)
      local iterator, seen = loader:epoch(1), {}
      note(seen, (iterator()))
      strike(ask)
      assert(finish(seen, iterator) == expected)
    end, LONG_STRIDE)
  end)

  it("leave no process after an error in making it", function()
    for workers = 0, 1 do
      local options = helpers.options(helpers.streamed { workers = workers, sources = { 1 } })
      options.start = "fresh"
      options.fields = { x = { "int8", -1 } }
      each_error(function(strike)
        local ok, loader = strike(function()
          if workers > 0 then -- a start that collects all garbage would never run out of finalizers
            collectgarbage "stop"
          end
          return shstore.loader(options)
        end)
        collectgarbage "restart"
        if ok then
          loader:close()
        elseif #support.descendants() > 0 then
          support.collect()
        end
        assert(#support.descendants() == 0)
      end, LONG_STRIDE)
    end
  end)
end)
