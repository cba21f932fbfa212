--- Conversions, fills and gathers, beside the C library moving as many bytes.
--- SHSTORE_KERNELS=portable or avx2 measures those kernels instead of the best.
local bench = require "bench.support"
local cases = require "bench.cases.convert"
local shstore = require "shstore"

local COUNT = cases.COUNT
local BATCH_BYTES = 64 * 3 * 224 * 224 * 4

local case, copy_case = cases.repeating, cases.copy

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

bench.compare(cases.fill("fill 2^20 float32", COUNT * 4))
bench.compare(cases.fill("fill 38.5 MB", BATCH_BYTES))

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
