--- Shuffled epochs of uint8 images turned into float32 batches, beside a C loop on one core.
local data = require "shstore.data"
local ffi = require "ffi"
local now = require("bench.support").now
local shstore = require "shstore"
local support = require "spec.support"
local tables = require "bench.support.tables"

ffi.cdef [[
  void bench_epoch(const uint8_t *images, const uint8_t *labels, uint32_t count, uint64_t pixels,
    uint32_t *order, float *batch_images, int64_t *batch_labels, uint32_t batch_size);
]]
local loop = ffi.load(assert(package.searchpath("bench.loader.loop", package.cpath)))

local FOLDER = os.getenv "FASHION_MNIST" or "/usr/share/datasets/fashion-mnist"
local SCALE = 1 / 255

local cases = {}

---@class bench.DataSet
---@field images shstore.Storage
---@field labels shstore.Storage
---@field batch_size integer

local function read_idx(name)
  local idx, problem = data.load(("%s/train-%s-ubyte.gz"):format(FOLDER, name))
  assert(idx, ("%s: `make demo` installs Fashion-MNIST"):format(problem))
  return idx:reshape(#idx)
end

--- `source` again and again, in a new shape.
local function tile(source, shape)
  local tiled = shstore.new("uint8", shape)
  local flat = tiled:reshape(#tiled)
  for first = 1, #flat, #source do
    local count = math.min(#source, #flat - first + 1)
    flat:slice(first, count):copy(source:slice(1, count))
  end
  return tiled
end

local pixels, classes

--- Fashion-MNIST's bytes, repeated or cut to fit.
---@param batch_size integer
---@param count integer
---@param ... integer the shape of one image
---@return bench.DataSet
function cases.data_set(batch_size, count, ...)
  pixels, classes = pixels or read_idx "images-idx3", classes or read_idx "labels-idx1"
  return {
    images = tile(pixels, { count, ... }),
    labels = tile(classes, count),
    batch_size = batch_size,
  }
end

local function c_loop(set)
  local count, length = #set.labels, #set.images / #set.labels
  local order = shstore.new("uint32", count)
  local images, labels =
    shstore.new("float32", set.batch_size * length), shstore.new("int64", set.batch_size)
  local function run(n)
    for _ = 1, n do
      -- stylua: ignore
      loop.bench_epoch(set.images:data(), set.labels:data(), count, length, order:data(),
        images:data(), labels:data(), set.batch_size)
    end
  end
  return { name = "C loop", run = run }
end

--- It is scoped and has fresh workers, unless `is_dropped`: then it has the defaults, and leaves
--- its batches to the collector.
---@param set bench.DataSet
---@param style "batch"|"sample"
---@param is_dropped? boolean
---@param workers? integer
---@return shstore.LoaderOptions
function cases.options(set, style, is_dropped, workers)
  local images, labels = set.images, set.labels
  local fillers = {
    batch = function(indices, out)
      out.image:gather(images, indices, SCALE)
      out.label:gather(labels, indices)
    end,
    sample = function(index, out)
      out.image:copy(images:row(index), SCALE)
      out.label[1] = labels[index]
    end,
  }
  return {
    size = #labels,
    batch_size = set.batch_size,
    workers = workers or 2,
    shuffle = true,
    seed = 1,
    zero = false,
    scoped = not is_dropped,
    start = not is_dropped and "fresh" or nil,
    fields = { image = { "float32", unpack(images:shape(), 2) }, label = "int64" },
    [style] = fillers[style],
  }
end

--- Its arguments are those of `cases.options`.
function cases.new_loader(...)
  return shstore.loader(cases.options(...))
end

local function check_epoch(set, loader)
  local seen, total = shstore.new("uint8", #set.labels), 0
  for batch, indices in loader:epoch() do
    assert(batch.image:bytes() == batch.image:clone():gather(set.images, indices, SCALE):bytes())
    for i = 1, #indices do
      assert(batch.label[i] == set.labels[indices[i]] and seen[indices[i]] == 0)
      seen[indices[i]], total = 1, total + 1
    end
  end
  assert(total == #set.labels)
end

--- Runs `n` epochs, and does nothing with their batches.
function cases.run_epochs(loader, n)
  for _ = 1, n do
    local iterator = loader:epoch()
    repeat
    until not iterator()
  end
end

---@return bench.Case
function cases.loader(set, style, is_dropped, workers)
  local case, loader = { name = "by " .. style .. (is_dropped and ", not scoped" or "") }, nil
  function case.setup()
    loader = cases.new_loader(set, style, is_dropped, workers)
    check_epoch(set, loader)
  end
  function case.run(n)
    cases.run_epochs(loader, n)
  end
  function case.teardown()
    loader:close()
  end
  function case.collect_seconds()
    return loader:stats().collect_seconds
  end
  return case
end

--- Serves a case's turns, beside a large Lua heap.
local function serve(case, requests, answers)
  local records = tables.make(200e6)
  case.setup()
  local before = case.collect_seconds()
  answers:send(#records)
  local n = requests:receive(600)
  while n > 0 do
    local started = now()
    case.run(n)
    answers:send(now() - started)
    n = requests:receive(600)
  end
  case.teardown()
  return case.collect_seconds() - before, #records
end

--- The same case in a process of its own that has 200 MB of Lua tables. After the last round, its
--- `collect_seconds` are those of all its turns.
---@param case bench.Case
---@return bench.Case
local function beside_tables(case)
  local beside, requests, answers, child =
    { name = case.name .. ", beside 200 MB of tables" }, nil, nil, nil
  function beside.setup()
    requests, answers = support.pipe(), support.pipe()
    child = support.fork(function()
      return serve(case, requests, answers)
    end)
    answers:receive(60)
  end
  function beside.run(n)
    requests:send(n)
    return answers:receive(60)
  end
  function beside.teardown()
    requests:send(0)
    beside.collect_seconds = child:get()
  end
  return beside
end

---@param name string
---@param set bench.DataSet
---@param style "batch"|"sample"
---@param faster? number the target, against the C loop
---@return bench.Comparison
function cases.comparison(name, set, style, faster)
  return {
    name = name,
    set = set,
    items = #set.labels,
    cases = { cases.loader(set, style), cases.loader(set, style, true), c_loop(set) },
    targets = { { case = "by " .. style, against = "C loop", faster = faster } },
  }
end

function cases.fashion()
  return cases.data_set(256, 60000, 28, 28)
end

function cases.fashion_by_batch()
  return cases.comparison("Fashion-MNIST epoch, by batch", cases.fashion(), "batch", 1)
end

function cases.fashion_by_sample()
  return cases.comparison("Fashion-MNIST epoch, by sample", cases.fashion(), "sample", 0.5)
end

function cases.large()
  return cases.data_set(64, 1024, 3, 224, 224)
end

--- Dropped batches of this size are measured apart. They would fill the heap's store of free pages,
--- and push out those of the other cases.
function cases.large_images()
  local set = cases.large()
  local comparison = cases.comparison("Epoch of 3x224x224 images", set, "sample")
  comparison.cases[2] = beside_tables(cases.loader(set, "sample"))
  return comparison
end

return cases
