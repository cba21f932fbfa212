--- Samplers for a loader. Every draw is from `math.random`, which the loader seeds for each epoch.
--- Each keeps its numbers in a string, which is compact, can be sent, and is in no scope.
local check = require "shstore.check"
local ffi = require "ffi"
local shstore = require "shstore"

local samplers = {}

local floor, max, random = math.floor, math.max, math.random

local PRIVATE = { shared = false }
-- So many doubles fit in a string.
local MOST_SAMPLES = 2 ^ 28 - 64
local LONGEST = 2 ^ 31 - 1

-- Samples are sorted into bins of lengths 1/64 apart, each at random up to four bins too high. So a
-- sample has other neighbours in each epoch even if no two lengths are equal, for 2% of padding.
local BINS_PER_LOG, BLUR = 64, 4
local BINS = math.ceil(math.log(LONGEST + 1) * BINS_PER_LOG) + BLUR

---@param list any
---@param what string
---@return ffi.cdata* numbers as doubles, from 0
---@return integer count
local function read_numbers(list, what)
  local is_storage = shstore.is_storage(list)
  if not is_storage and type(list) ~= "table" then
    check.refuse(list, what, "a table or a storage")
  end
  local count = check.integer(#list, "the number of " .. what, 0, MOST_SAMPLES)
  local numbers = ffi.new("double[?]", count + 1)
  if is_storage then
    shstore.wrap("float64", numbers, count):copy(list):release()
    return numbers, count
  end
  for i = 1, count do
    local number = type(list[i]) == "cdata" and tonumber(list[i]) or list[i]
    if type(number) ~= "number" then
      check.refuse(number, ("%s[%d]"):format(what, i), "a number")
    end
    numbers[i - 1] = number
  end
  return numbers, count
end

---@param list ffi.cdata*|table
---@param first integer
---@param last integer
local function shuffle(list, first, last)
  for i = last, first + 1, -1 do
    local j = first + floor(random() * (i - first + 1))
    list[i], list[j] = list[j], list[i]
  end
end

--- A counting sort of the shuffled samples.
---@param lengths ffi.cdata*
---@param count integer
---@return ffi.cdata* order the samples from 0, shortest first but for the blur
local function sort_roughly(lengths, count)
  local bins, starts = ffi.new("uint16_t[?]", count), ffi.new("int32_t[?]", BINS + 1)
  local shuffled, order = ffi.new("int32_t[?]", count), ffi.new("int32_t[?]", count)
  for i = 0, count - 1 do
    local bin = floor(math.log(lengths[i] + 1) * BINS_PER_LOG + random() * BLUR)
    bins[i], shuffled[i], starts[bin + 1] = bin, i, starts[bin + 1] + 1
  end
  for bin = 1, BINS do
    starts[bin] = starts[bin] + starts[bin - 1]
  end
  shuffle(shuffled, 0, count - 1)
  for i = 0, count - 1 do
    local bin = bins[shuffled[i]]
    order[starts[bin]], starts[bin] = shuffled[i], starts[bin] + 1
  end
  return order
end

---@param buckets { lengths: string, max_tokens: number, batch_size: number }
---@return integer[][]
function samplers.draw_batches(buckets)
  local lengths, count = ffi.cast("const double *", buckets.lengths), #buckets.lengths / 8
  local order = sort_roughly(lengths, count)
  local batches, batch, size, longest = {}, nil, 0, 0
  for i = 0, count - 1 do
    local length = lengths[order[i]]
    size, longest = size + 1, max(longest, length)
    if not batch or size > buckets.batch_size or size * longest > buckets.max_tokens then
      batch, size, longest = {}, 1, length
      batches[#batches + 1] = batch
    end
    batch[size] = order[i] + 1
  end
  shuffle(batches, 1, #batches)
  return batches
end

---@param limit any
---@param what string
---@return number
local function check_limit(limit, what)
  return limit == nil and math.huge or check.integer(limit, what, 1)
end

---@param lengths integer[]|shstore.Storage
---@param options { max_tokens: integer?, batch_size: integer? }
---@return fun(): integer[][]
function samplers.buckets(lengths, options)
  local numbers, count = read_numbers(lengths, "lengths")
  for i = 0, count - 1 do
    if not (numbers[i] >= 0 and numbers[i] <= LONGEST and numbers[i] % 1 == 0) then
      check.integer(numbers[i], ("lengths[%d]"):format(i + 1), 0, LONGEST)
    end
  end
  options = check.options(options, { "max_tokens", "batch_size" })
  if options.max_tokens == nil and options.batch_size == nil then
    check.raise "buckets needs max_tokens, batch_size or both"
  end
  local buckets = {
    lengths = ffi.string(numbers, count * 8),
    max_tokens = check_limit(options.max_tokens, "max_tokens"),
    batch_size = check_limit(options.batch_size, "batch_size"),
  }
  return function()
    return samplers.draw_batches(buckets)
  end
end

---@param weighted { sums: string, count: integer } the running sums of the weights
---@return shstore.Storage
function samplers.draw_indices(weighted)
  local sums, size = ffi.cast("const double *", weighted.sums), #weighted.sums / 8
  local indices = shstore.new("int64", weighted.count, PRIVATE)
  local to, total = indices:data(), sums[size - 1]
  for i = 0, weighted.count - 1 do
    -- The first sum that is greater, which is never that of a sample with no weight.
    local point, low, high = random() * total, 0, size - 1
    while low < high do
      local middle = floor((low + high) / 2)
      if sums[middle] > point then
        high = middle
      else
        low = middle + 1
      end
    end
    to[i] = low + 1
  end
  return indices
end

---@param weights number[]|shstore.Storage
---@param count? integer
---@return fun(): shstore.Storage
function samplers.weighted(weights, count)
  local numbers, size = read_numbers(weights, "weights")
  local largest, sum = 0, 0
  for i = 0, size - 1 do
    if not (numbers[i] >= 0 and numbers[i] < math.huge) then
      check.refuse(numbers[i], ("weights[%d]"):format(i + 1), "a finite number, 0 or more")
    end
    largest = max(largest, numbers[i])
  end
  if largest == 0 then
    check.raise "weights must have one that is more than 0"
  end
  for i = 0, size - 1 do
    sum = sum + numbers[i] / largest -- scaled, so that the sum cannot overflow
    numbers[i] = sum
  end
  local weighted = {
    sums = ffi.string(numbers, size * 8),
    count = count == nil and size or check.integer(count, "count", 0),
  }
  return function()
    return samplers.draw_indices(weighted)
  end
end

return samplers
