--- Conversions, fills and gathers, beside the C library moving as many bytes.
--- SHSTORE_KERNELS=portable or avx2 measures those kernels instead of the best.
local bench = require "bench.support"
local shstore = require "shstore"

local COUNT = 2 ^ 20
local BATCH_BYTES = 64 * 3 * 224 * 224 * 4

local function case(name, work)
  return {
    name = name,
    run = function(n)
      for _ = 1, n do
        work()
      end
    end,
  }
end

local function copy_case(from_type, to_type, scale)
  local from, to = shstore.new(from_type, COUNT):fill(3), shstore.new(to_type, COUNT)
  return case(("%s to %s%s"):format(from_type, to_type, scale and ", scaled" or ""), function()
    to:copy(from, scale)
  end)
end

bench.compare {
  name = "copy 2^20 elements",
  items = COUNT,
  cases = {
    bench.limits.memcpy(COUNT * 4),
    copy_case("uint8", "float32"),
    copy_case("uint8", "float32", 1 / 255),
    copy_case("float32", "float16"),
    copy_case("float16", "float32"),
    copy_case("float32", "bfloat16"),
    copy_case("bfloat16", "float32"),
    copy_case("float64", "float32"),
    copy_case("int32", "int64"),
    copy_case("float32", "uint8", 255),
  },
}

local function compare_fill(name, bytes)
  local storage = shstore.new("float32", bytes / 4)
  bench.compare {
    name = name,
    bytes = bytes,
    cases = {
      bench.limits.memset(bytes),
      case("fill", function()
        storage:fill(1.5)
      end),
    },
    targets = { { case = "fill", against = "memset", within = 1.1 } },
  }
end

compare_fill("fill 2^20 float32", COUNT * 4)
compare_fill("fill 38.5 MB", BATCH_BYTES)

--- Converts every row once, in a shuffled order and a batch at a time, as an epoch does.
local function compare_epoch(name, rows, row_length, batch_size)
  local images = shstore.new("uint8", { rows, row_length }):fill(3)
  local batch = shstore.new("float32", { batch_size, row_length })
  local order = shstore.new("int64", rows)
  for i = 1, rows do
    local j = math.random(i)
    order[i] = order[j]
    order[j] = i
  end
  bench.compare {
    name = name,
    items = rows,
    cases = {
      case("gather", function()
        for first = 1, rows, batch_size do
          batch:gather(images, order:slice(first, batch_size), 1 / 255)
        end
      end),
      case("copy and row", function()
        for i = 1, rows do
          batch:row((i - 1) % batch_size + 1):copy(images:row(order[i]), 1 / 255)
        end
      end),
    },
  }
end

compare_epoch("shuffled 28x28 images to float32", 234 * 256, 28 * 28, 256)
compare_epoch("shuffled 3x224x224 images to float32", 8 * 64, 3 * 224 * 224, 64)
