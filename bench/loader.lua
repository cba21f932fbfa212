--- The loader's speed, its growth with the data set and the workers, and its memory.
local bench = require "bench.support"
local cases = require "bench.cases.loader"
local shstore = require "shstore"

local MEGABYTE = 1e6

--- Making a data set takes a while, so it waits until the comparison is known to be wanted.
local function if_wanted(name, run)
  if bench.is_wanted(name) then
    run(name)
    collectgarbage()
  end
end

for _, make in ipairs { cases.fashion_by_batch, cases.fashion_by_sample, cases.large_images } do
  bench.compare(make())
  collectgarbage()
end

if_wanted("Epoch of ten times Fashion-MNIST", function(name)
  local comparison = cases.comparison(name, cases.data_set(256, 600000, 28, 28), "batch", 1)
  local usual = cases.loader(cases.fashion(), "batch")
  local run_usual = usual.run
  usual.name = "ten usual epochs"
  function usual.run(n)
    run_usual(10 * n)
  end
  table.insert(comparison.cases, usual)
  table.insert(
    comparison.targets,
    { case = "by batch, scoped", against = usual.name, within = 1.5 }
  )
  comparison.rounds = 5
  bench.compare(comparison)
end)

if_wanted("Fashion-MNIST epoch, 2 workers and 20", function(name)
  local set = cases.fashion()
  local few, many = cases.loader(set, "batch", false, 2), cases.loader(set, "batch", false, 20)
  few.name, many.name = "2 workers", "20 workers"
  bench.compare {
    name = name,
    items = #set.labels,
    cases = { few, many },
    targets = { { case = many.name, against = few.name, within = 1.5 } },
  }
end)

local function peak_megabytes(loader, epochs, before)
  local peak = 0
  for _ = 1, epochs do
    for _ in loader:epoch() do
      peak = math.max(peak, shstore.stats().live_bytes - before)
    end
  end
  return peak / MEGABYTE
end

if_wanted("Peak heap with batches dropped", function(name)
  local loader = cases.new_loader(cases.fashion(), "sample", true)
  local before = shstore.stats().live_bytes
  local early, late = peak_megabytes(loader, 10, before), peak_megabytes(loader, 40, before)
  loader:close()
  bench.figure { name = name .. ", epochs 1 to 10", value = early, unit = "MB" }
  bench.figure { name = name .. ", epochs 11 to 50", value = late, unit = "MB", at_most = 40 }
end)

if_wanted("First batch of 100 million, shuffled", function(name)
  local loader =
    shstore.loader { size = 1e8, batch_size = 256, workers = 2, shuffle = true, sample = tostring }
  local started = bench.now()
  loader:epoch()()
  bench.figure { name = name, value = (bench.now() - started) * 1e3, unit = "ms" }
  loader:close()
end)
