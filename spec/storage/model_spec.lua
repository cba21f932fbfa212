-- Random sequences of operations, checked against a model in which a memory is a table of bytes.
-- SPEC_SEED picks other sequences.
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

local FIRST_SEED = tonumber(os.getenv "SPEC_SEED") or 1
local SEQUENCES, STEPS, MOST_LIVE = 60, 250, 12
local SIZES = { int8 = 1, uint8 = 1, int16 = 2, uint16 = 2, int32 = 4, uint32 = 4 }
local TYPES = { "int8", "uint8", "int16", "uint16", "int32", "uint32" }

-- Not busted's, whose cost would show over so many checks.
local assert = require("_G").assert
local random = math.random

local function pick(list)
  return list[random(#list)]
end

local function product(shape, from)
  local count = 1
  for dim = from or 1, #shape do
    count = count * shape[dim]
  end
  return count
end

local function range_of(name)
  local span = 256 ^ SIZES[name]
  local min = name:find "^u" and 0 or -span / 2
  return min, min + span - 1, span
end

-- A view of the model: { memory, offset, type, shape, readonly, is_view }, and the `real` storage.

local function read(view, i)
  local size, value = SIZES[view.type], 0
  for byte = size, 1, -1 do
    value = value * 256 + view.memory.bytes[view.offset + (i - 1) * size + byte]
  end
  local _, max, span = range_of(view.type)
  return value > max and value - span or value
end

local function write(view, i, value)
  local size, min, max, span = SIZES[view.type], range_of(view.type)
  value = math.max(min, math.min(max, value)) % span
  for byte = 1, size do
    view.memory.bytes[view.offset + (i - 1) * size + byte] = value % 256
    value = math.floor(value / 256)
  end
end

local function values_of(view)
  local values = {}
  for i = 1, product(view.shape) do
    values[i] = read(view, i)
  end
  return values
end

local function fresh(name, shape, method, values)
  local view = { memory = { bytes = {}, method = method }, offset = 0, type = name, shape = shape }
  for i = 1, product(shape) do
    write(view, i, values[i] or 0)
  end
  return view
end

local function derived(view, changes)
  local result = { is_view = true }
  for _, key in ipairs { "memory", "offset", "type", "shape", "readonly" } do
    result[key] = view[key]
  end
  for key, value in pairs(changes) do
    result[key] = value
  end
  return result
end

local function random_shape()
  return pick { { random(0, 12) }, { random(4), random(0, 3) }, { 2, random(3), 2 }, { 4 }, { 8 } }
end

local function random_value(name)
  local min, _, span = range_of(name)
  return min + math.floor(random() * span)
end

--- Calls a method that the model expects to succeed or to raise, and says which.
local function attempt(allowed, view, method, ...)
  local ok, result = pcall(view.real[method], view.real, ...)
  assert(ok == (allowed or false), ("%s: %s"):format(method, ok and "did not raise" or result))
  return ok, result
end

-- Each takes a live view and all of them, and may return a new one.
local operations = {}

function operations.new()
  local name, shape, method =
    pick(TYPES), random_shape(), pick { "heap", "heap", support.FD_OR_NAME, false }
  local view = fresh(name, shape, method or nil, {})
  view.real = shstore.new(name, shape, { shared = method })
  return view
end

function operations.clone(view)
  local clone = fresh(view.type, view.shape, "heap", values_of(view))
  clone.real = view.real:clone()
  return clone
end

function operations.slice(view)
  local first, count, shape = random(0, 5), random(0, 3), { unpack(view.shape) }
  local ok, real = attempt(first > 0 and first + count - 1 <= shape[1], view, "slice", first, count)
  shape[1] = count
  local offset = view.offset + (first - 1) * product(shape, 2) * SIZES[view.type]
  return ok and derived(view, { real = real, shape = shape, offset = offset })
end

function operations.row(view)
  local index = random(0, 4)
  local ok, real = attempt(index > 0 and index <= view.shape[1], view, "row", index)
  local shape = #view.shape > 1 and { unpack(view.shape, 2) } or { 1 }
  local offset = view.offset + (index - 1) * product(shape) * SIZES[view.type]
  return ok and derived(view, { real = real, shape = shape, offset = offset })
end

function operations.reinterpret(view)
  local name, bytes = pick(TYPES), product(view.shape) * SIZES[view.type]
  local fits = bytes % SIZES[name] == 0 and view.offset % SIZES[name] == 0
  local ok, real = attempt(fits, view, "reinterpret", name)
  if ok then
    local shape = { bytes / SIZES[name] }
    local flat = real:reshape(shape)
    real:release()
    return derived(view, { real = flat, type = name, shape = shape })
  end
end

function operations.readonly(view)
  return random(3) == 1 and derived(view, { real = view.real:readonly(), readonly = true })
end

function operations.put(view)
  local i, value = random(0, product(view.shape) + 1), random_value(view.type)
  local ok = pcall(getmetatable(view.real).__newindex, view.real, i, value)
  assert(ok == (not view.readonly and i > 0 and i <= product(view.shape)))
  if ok then
    write(view, i, value)
  end
end

function operations.fill(view)
  local value = random_value(view.type)
  for i = 1, attempt(not view.readonly, view, "fill", value) and product(view.shape) or 0 do
    write(view, i, value)
  end
end

function operations.copy(view, live)
  for _, source in ipairs(live) do
    local values, bias = values_of(source), pick { false, 3 }
    local allowed = not view.readonly and #values == product(view.shape)
    if attempt(allowed, view, "copy", source.real, nil, bias or nil) then
      for i, value in ipairs(values) do
        write(view, i, value + (bias or 0))
      end
    end
  end
end

function operations.gather(view, live)
  local source, rows = pick { view, pick(live) }, {}
  local values, length = values_of(source), product(view.shape, 2)
  local allowed = not view.readonly and length == product(source.shape, 2)
  for k = 1, view.shape[1] do
    rows[k] = random(math.max(1, source.shape[1]))
    allowed = allowed and source.shape[1] > 0
  end
  for i = 0, attempt(allowed, view, "gather", source.real, rows) and #rows * length - 1 or -1 do
    write(view, i + 1, values[(rows[math.floor(i / length) + 1] - 1) * length + i % length + 1])
  end
end

function operations.resize(view)
  local shape = random_shape()
  if attempt(not view.is_view and not view.memory.published, view, "resize", shape) then
    view.memory = fresh(view.type, shape, view.memory.method, values_of(view)).memory
    view.shape = shape
  end
end

function operations.set(view, live)
  local other = pick(live)
  if attempt(view.type == other.type, view, "set", other.real) then
    for _, key in ipairs { "memory", "offset", "shape", "readonly", "is_view" } do
      view[key] = other[key]
    end
  end
end

function operations.share(view)
  local memory, method = view.memory, pick { "heap", support.FD_OR_NAME }
  local allowed = method == memory.method or not (memory.published or memory.exposed)
  local ok, handle = attempt(allowed, view, "share", method)
  if ok then
    memory.method, memory.published = method, true
    return derived(view, { real = assert(shstore.open(handle)) })
  end
end

function operations.send(view)
  if view.memory.method then
    view.memory.published = true
    return derived(view, { real = assert(shstore.decode(shstore.encode(view.real))) })
  end
end

function operations.data(view)
  view.memory.exposed = true
  assert(ffi.string(view.real:data(), view.real:nbytes()) == view.real:bytes())
end

function operations.weak(view, live)
  table.insert(live.watched, { weak = view.real:weak(), memory = view.memory })
end

function operations.release(view, live)
  for index = #live, 1, -1 do
    if live[index] == view then
      table.remove(live, index).real:release()
    end
  end
end

local NAMES = {}
for name in pairs(operations) do
  table.insert(NAMES, name)
end
table.sort(NAMES)

local function compare(live)
  local held, heap_blocks = {}, 0
  for _, view in ipairs(live) do
    local real = view.real
    assert(table.concat(view.shape, "x") == table.concat(real:shape(), "x"), "the shapes differ")
    assert(view.type == real:type() and view.memory.method == real:sharing(), "the kinds differ")
    for i, value in ipairs(values_of(view)) do
      assert(value == real[i], "the values differ")
    end
    if not held[view.memory] and view.memory.method == "heap" then
      heap_blocks = heap_blocks + 1
    end
    held[view.memory] = true
  end
  assert(heap_blocks == shstore.stats().live_blocks, "the live blocks differ")
  for _, watch in ipairs(live.watched) do
    assert(watch.weak:expired() == not held[watch.memory], "a weak reference differs")
  end
end

local function step(live, name)
  local made = operations[name](live[1] and pick(live), live)
  live[#live + 1] = made or nil
  if #live > MOST_LIVE then
    operations.release(pick(live), live)
  end
  compare(live)
end

describe("storages, views and sharing", function()
  it("behave as a plain model does", function()
    for seed = FIRST_SEED, FIRST_SEED + SEQUENCES - 1 do
      math.randomseed(seed)
      local live = { watched = {} }
      for number = 1, STEPS do
        local name = live[1] and pick(NAMES) or "new"
        local ok, problem = pcall(step, live, name)
        if not ok then
          error(("seed %d, step %d, %s: %s"):format(seed, number, name, problem))
        end
      end
      while live[1] do
        operations.release(live[1], live)
      end
    end
  end)
end)
