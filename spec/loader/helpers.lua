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

function helpers.range(count)
  local numbers = {}
  for i = 1, count do
    numbers[i] = i
  end
  return numbers
end

return helpers
