--- What the loader's specs share.
local shstore = require "shstore"
local support = require "spec.support"

local helpers = {}

--- Writes each sample's index and a draw, for the fields of `helpers.options`.
function helpers.record(index, out)
  out.index[1], out.draw[1] = index, math.random(1e6)
end

--- `given` over the defaults of these specs. A value of "none" removes one.
function helpers.options(given)
  local options = { size = 10, batch_size = 4, workers = 2, seed = 1 }
  if not (given.sample or given.batch) then
    options.sample = helpers.record
    options.fields = { index = "int64", draw = "int32" }
  end
  for key, value in pairs(given) do
    options[key] = value
    if value == "none" then
      options[key] = nil
    end
  end
  return options
end

--- A loader that is closed when the spec ends.
function helpers.loader(given)
  local loader = shstore.loader(helpers.options(given or {}))
  support.defer(function()
    loader:close()
  end)
  return loader
end

--- A stream over a source such as `{ id = 2, count = 3 }`, whose items are then 201, 202 and 203.
function helpers.count_up(source)
  local number = 0
  return function()
    number = number + 1
    return number <= source.count and source.id * 100 + number or nil
  end
end

--- Sources for `count_up`, with these numbers of items.
function helpers.sources(...)
  local sources = {}
  for id, count in ipairs { ... } do
    sources[id] = { id = id, count = count }
  end
  return sources
end

--- `given` over the defaults for a stream, whose fields are those of `record`.
function helpers.streamed(given)
  local options = { size = "none", stream = helpers.count_up, sources = helpers.sources(3, 5, 2) }
  for key, value in pairs(given) do
    options[key] = value
  end
  return options
end

--- What is left of a stream's epoch: each batch's list of items, of draws and of positions.
function helpers.drain_stream(iterator)
  local batches, draws, places = {}, {}, {}
  for batch, positions in iterator do
    table.insert(batches, batch.index:totable())
    table.insert(draws, batch.draw:totable())
    table.insert(places, positions)
  end
  return batches, draws, places
end

--- The first epoch of a new stream.
function helpers.stream_epoch(given)
  local loader = helpers.loader(helpers.streamed(given))
  local batches, draws, places = helpers.drain_stream(loader:epoch())
  loader:close()
  return batches, draws, places
end

--- What is left of an epoch, as each batch's list of indices, and each one's list of draws.
function helpers.drain(iterator)
  local batches, draws = {}, {}
  for batch, indices in iterator do
    batches[#batches + 1] = indices:totable()
    if type(batch) == "table" and batch.index then
      assert(batch.index:bytes() == indices:bytes(), "the rows are not those of the indices")
      draws[#draws + 1] = batch.draw:totable()
    end
  end
  return batches, draws
end

--- The first epoch of a new loader.
function helpers.epoch(given)
  local loader = helpers.loader(given)
  local batches, draws = helpers.drain(loader:epoch())
  loader:close()
  return batches, draws
end

function helpers.flatten(lists)
  local flat = {}
  for _, list in ipairs(lists) do
    table.move(list, 1, #list, #flat + 1, flat)
  end
  return flat
end

function helpers.sorted(lists)
  local flat = helpers.flatten(lists)
  table.sort(flat)
  return flat
end

return helpers
