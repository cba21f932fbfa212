--- Epochs of ImageNet's training transform on 500x375 JPEGs, with two workers.
local bench = require "bench.support"
local data = require "shstore.data"
local ffi = require "ffi"
local image = require "shstore.image"
local photographs = require "bench.image.photographs"
local shstore = require "shstore"

ffi.cdef "void bench_decode_crop(const void *bytes, size_t size);"

local COUNT = os.getenv "BENCH_ROUNDS" == "1" and 128 or 2048
local WORKERS = 2

local cases = { COUNT = COUNT }

--- JPEGs as they are usually saved, and as large as ImageNet's, which average about 110 KB.
cases.FORMS = {
  { name = "quality 90", quality = 90, across = 2, down = 2 },
  { name = "quality 98, full colour", quality = 98, across = 1, down = 1 },
}

local augment = image.transform {
  size = 224,
  crop = "random",
  flip = true,
  mean = { 0.485, 0.456, 0.406 },
  std = { 0.229, 0.224, 0.225 },
}

---@param options table where the samples come from, and how one is made
---@return shstore.LoaderOptions
local function complete(options)
  options.batch_size, options.workers, options.seed = 64, WORKERS, 1
  options.shuffle, options.scoped, options.zero = true, true, false
  options.fields = { image = { "float32", 3, 224, 224 }, label = "int64" }
  return options
end

---@param name string
---@param options shstore.LoaderOptions
---@return bench.Case
local function loader_case(name, options)
  local case, loader = { name = name }, nil
  function case.setup()
    loader = shstore.loader(options)
  end
  function case.run(n)
    local samples = 0
    for _ = 1, n do
      for batch in loader:epoch() do
        samples = samples + #batch.label
      end
    end
    assert(samples == n * COUNT)
  end
  function case.teardown()
    loader:close()
  end
  return case
end

---@param folder string
---@return shstore.LoaderOptions
function cases.folder_options(folder)
  local set = assert(data.folder(folder))
  return complete {
    size = #set.paths,
    sample = function(index, out)
      augment:load(set.paths[index], out.image)
      out.label[1] = set.labels[index]
    end,
  }
end

---@param folder string
---@return bench.Case
local function from_folder(folder)
  return loader_case("from a folder", cases.folder_options(folder))
end

---@param shards string[]
---@return bench.Case
local function from_shards(shards)
  local options = complete {
    sources = shards,
    stream = data.tar,
    sample = function(item, out)
      augment:decode(item.jpg, out.image)
      out.label[1] = tonumber(item.cls)
    end,
  }
  return loader_case("from tar shards", options)
end

---@param folder string
---@return bench.Case
local function decoding_alone(folder)
  local case, pool = { name = "cropped decoding alone" }, nil
  local function init()
    local worker, paths = shstore.worker(), assert(data.folder(folder)).paths
    worker.library = ffi.load(assert(package.searchpath("bench.image.decode", package.cpath)))
    worker.files = {}
    for i = 1, #paths do
      worker.files[i] = require("spec.support").read_file(paths[i])
    end
  end
  -- Taking one file at a time keeps both workers busy to the end.
  local function decode(taken)
    local worker = shstore.worker()
    local function take()
      return worker.files[taken:atomic_add(1, 1)]
    end
    for file in take do
      worker.library.bench_decode_crop(file, #file)
    end
  end
  function case.setup()
    pool = shstore.pool { workers = WORKERS, init = init }
  end
  function case.run(n)
    for _ = 1, n do
      pool:broadcast(decode, shstore.new("int32", 1))
    end
  end
  function case.teardown()
    pool:close()
  end
  return case
end

--- The files of one form. Nil, after skipping the comparison `name`, if they cannot be made.
---@param name string
---@param form table one of `FORMS`
---@return table?
function cases.data_set(name, form)
  if #photographs.find() == 0 then
    return bench.skip(name, "`scripts/need photographs` has not installed the photographs")
  end
  local encoding = { quality = form.quality, across = form.across, down = form.down }
  return photographs.data_set("quality-" .. form.quality, COUNT, encoding)
end

--- Both comparisons, and the folder that peers find the data in. Nothing if neither is to be run.
---@param form table one of `FORMS`
---@return bench.Comparison? folder, bench.Comparison? shards, string? root
function cases.comparisons(form)
  local names = { "JPEG epoch, " .. form.name, "JPEG epoch from shards, " .. form.name }
  local is_wanted = bench.is_wanted(names[1]) or bench.is_wanted(names[2])
  local set = is_wanted and cases.data_set(names[1], form)
  if not set then
    return nil
  end
  local function comparison(name, ours, limit, within)
    local target = { case = ours.name, against = limit.name, within = within }
    return { name = name, items = COUNT, rounds = 5, cases = { ours, limit }, targets = { target } }
  end
  return comparison(names[1], from_folder(set.folder), decoding_alone(set.folder), 1.4),
    comparison(names[2], from_shards(set.shards), from_folder(set.folder), 1.2),
    set.root
end

return cases
