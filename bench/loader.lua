--- The loader's speed, its growth with the data set and the workers, and its memory.
local bench = require "bench.support"
local cases = require "bench.cases.loader"
local shstore = require "shstore"
local support = require "spec.support"

local MEGABYTE = 1e6

--- Making a data set takes a while, so it waits until the comparison is known to be wanted.
local function if_wanted(name, run)
  if bench.is_wanted(name) then
    run(name)
    collectgarbage()
  end
end

if_wanted("Fashion-MNIST epoch, by batch", function()
  bench.compare(cases.fashion_by_batch())
end)

if_wanted("Fashion-MNIST epoch, by sample", function()
  bench.compare(cases.fashion_by_sample())
end)

if not bench.is_beside_tables() then
  if_wanted("Epoch of 3x224x224 images", function(name)
    local comparison = cases.large_images()
    -- Only these two take turns, so that each follows the other.
    local alone, beside = unpack(comparison.cases)
    comparison.cases = { alone, beside }
    comparison.targets = { { case = beside.name, against = alone.name, within = 1.25 } }
    bench.compare(comparison)
    name = ("%s, %s: collections"):format(name, beside.name)
    bench.figure { name = name, value = beside.collect_seconds * 1e3, unit = "ms", at_most = 0 }
  end)
end

for _, is_dropped in ipairs { false, true } do
  if_wanted("Epochs of 3x224x224 images" .. (is_dropped and ", not scoped" or ""), function(name)
    local loader, epochs = cases.new_loader(cases.large(), "sample", is_dropped), 8
    cases.run_epochs(loader, 2)
    local before = loader:stats()
    cases.run_epochs(loader, epochs)
    local after = loader:close():stats()
    for _, key in ipairs { "wait", "collect" } do
      local seconds = after[key .. "_seconds"] - before[key .. "_seconds"]
      local label = ("%s: %s_seconds an epoch"):format(name, key)
      bench.figure { name = label, value = seconds / epochs * 1e3, unit = "ms" }
    end
  end)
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
  table.insert(comparison.targets, { case = "by batch", against = usual.name, within = 1.5 })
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
  -- The collector is allowed garbage in proportion to the Lua heap.
  local most = 40 + (bench.is_beside_tables() and 5 * collectgarbage "count" * 1024 / MEGABYTE or 0)
  bench.figure { name = name .. ", epochs 11 to 50", value = late, unit = "MB", at_most = most }
end)

if_wanted("First batch of 100 million, shuffled", function(name)
  local loader =
    shstore.loader { size = 1e8, batch_size = 256, workers = 2, shuffle = true, sample = tostring }
  local started = bench.now()
  loader:epoch()()
  bench.figure { name = name, value = (bench.now() - started) * 1e3, unit = "ms" }
  loader:close()
end)

--- Sources of 500 items, each with `bytes` of its own.
local function new_stream(items, bytes)
  local sources = {}
  for i = 1, items / 500 do
    sources[i] = i
  end
  return shstore.loader {
    sources = sources,
    stream = function(source)
      local number = 0
      return function()
        number = number + 1
        local text = ("%4d%4d"):format(source % 1e4, number):rep(bytes / 8)
        return number <= 500 and { text = text, label = number } or nil
      end
    end,
    batch_size = 64,
    workers = 2,
    shuffle = true,
    scoped = true,
    start = "fresh",
    fields = { text = { "uint8", bytes }, label = "int64" },
    sample = function(item)
      return item
    end,
  }
end

--- Pages that forked processes still share are counted once.
local function anonymous_bytes(pid)
  local totals = assert(support.read_file(("/proc/%d/smaps_rollup"):format(pid)))
  return tonumber(totals:match "Pss_Anon:%s*(%d+) kB") * 1024
end

--- The heap's live bytes, and the private memory of this process and the loader's.
local function megabytes_in_use(pids)
  local bytes = shstore.stats().live_bytes + anonymous_bytes(support.pid())
  for _, pid in ipairs(pids) do
    bytes = bytes + anonymous_bytes(pid)
  end
  return bytes / MEGABYTE
end

local function peak_of_stream(items)
  local before = megabytes_in_use {}
  local loader = new_stream(items, 16384)
  local pids, peak = support.descendants(), 0
  for _, positions in loader:epoch() do
    if positions[1] % 4096 == 1 then
      peak = math.max(peak, megabytes_in_use(pids) - before)
    end
  end
  assert(loader:close():stats().samples == items)
  return peak
end

if_wanted("Peak memory of a stream", function(name)
  local short, long = peak_of_stream(20000), peak_of_stream(200000)
  bench.figure { name = name .. " of 20,000 items of 16 KiB", value = short, unit = "MB" }
  bench.figure {
    name = name .. " ten times as long",
    value = long,
    unit = "MB",
    at_most = 1.2 * short,
  }
end)

if_wanted("A stream of short items", function(name)
  local loader = new_stream(200000, 32)
  cases.run_epochs(loader, 1)
  local started, cpu = bench.now(), os.clock()
  cases.run_epochs(loader, 1)
  started, cpu = bench.now() - started, os.clock() - cpu
  loader:close()
  bench.figure { name = name .. ", for each", value = started / 200000 * 1e9, unit = "ns" }
  bench.figure { name = name .. ", of the caller's CPU", value = cpu / 200000 * 1e9, unit = "ns" }
end)
