--- Indexing, the calls that a loader makes for each sample, and making storages.
local bench = require "bench.support"
local shstore = require "shstore"

local ELEMENTS = 100000
local LARGE_BYTES = 38.5e6

-- Each case gets code of its own, since a trace is specialised to the types that it first saw.
local function loop(name, body, s, t)
  local source =
    "local s, t, kept = ... return function(n) local sum = 0 for k = 1, n do %s end kept = sum end"
  return { name = name, run = assert(load(source:format(body), "=" .. name))(s, t) }
end

for _, element_type in ipairs { "float32", "uint8", "int64", "float16" } do
  local s = shstore.new(element_type, ELEMENTS):fill(1)
  local raw = ("for i = 0, %d do sum = sum + tonumber(t[i]) end"):format(ELEMENTS - 1)
  bench.compare {
    name = "Summing " .. element_type,
    items = ELEMENTS,
    cases = {
      loop("s[i]", "for i = 1, #s do sum = sum + s[i] end", s),
      loop("FFI pointer", raw, s, s:data()),
    },
    -- A pointer to 16-bit floats gives their bits, so it does less.
    targets = element_type ~= "float16" and {
      { case = "s[i]", against = "FFI pointer", within = 4 },
    } or nil,
  }
end

do
  local s = shstore.new("float32", ELEMENTS)
  bench.compare {
    name = "Writing float32",
    items = ELEMENTS,
    cases = {
      loop("s[i] = v", "for i = 1, #s do s[i] = k end", s),
      loop("FFI pointer", ("for i = 0, %d do t[i] = k end"):format(ELEMENTS - 1), s, s:data()),
    },
  }
end

-- Entering the inner loop has its own cost, so short rows are compared with the same two loops.
for _, columns in ipairs { 1000, 20 } do
  local s = shstore.new("float32", { ELEMENTS / columns, columns }):fill(1)
  local grid = "local w = t for i = 1, s:size(1) do for j = 1, w do %s end end"
  local flat, by_hand = "s[i]", "s[(i - 1) * columns + j]"
  bench.compare {
    name = ("Indexing float32 in rows of %d"):format(columns),
    items = ELEMENTS,
    cases = {
      loop("s:at(i, j)", grid:format "sum = sum + s:at(i, j)", s, columns),
      loop(flat, "for i = 1, #s do sum = sum + s[i] end", s),
      loop(by_hand, grid:format "sum = sum + s[(i - 1) * w + j]", s, columns),
      loop("s:ipairs()", "for _, value in s:ipairs() do sum = sum + value end", s),
      loop("s:put(i, j, v)", grid:format "s:put(i, j, k)", s, columns),
      loop("s[i] = v", "for i = 1, #s do s[i] = k end", s),
    },
    targets = { { case = "s:at(i, j)", against = columns > 100 and flat or by_hand, within = 2 } },
  }
end

do
  local rows, out = shstore.new("uint8", { 1024, 16 }), shstore.new("float32", 16)
  bench.compare {
    name = "One call on 16 elements",
    cases = {
      loop("fill", "t:fill(k)", nil, out),
      loop("copy", "t:copy(s, 1 / 255)", rows:row(1), out),
      loop("row", "s:row(k % 1024 + 1)", rows),
      loop("copy of a row", "t:copy(s:row(k % 1024 + 1), 1 / 255)", rows, out),
      loop(
        "gather",
        "t:gather(s[1], s[2])",
        { rows, shstore.from("int64", { 5 }) },
        out:reshape { 1, 16 }
      ),
      loop("new, dropped", "s.new('float32', 16)", shstore),
      loop("new, released", "s.new('float32', 16):release()", shstore),
    },
  }
end

do
  local model = newproxy(true)
  getmetatable(model).__gc = function() end
  local function make()
    shstore.new("uint8", 4096)
  end
  bench.compare {
    name = "Making and ending 4 KiB",
    cases = {
      loop("new and release", "s.new('uint8', 4096):release()", shstore),
      loop("with a shape", "s.new('uint8', { 64, 64 }):release()", shstore),
      loop("new in a scope", "s.scope(t)", shstore, make),
      loop("an empty scope", "s.scope(t, k)", shstore, math.abs),
      loop("a userdata with a finalizer", "newproxy(s)", model),
    },
    targets = {
      { case = "new and release", against = "a userdata with a finalizer", within = 3 },
      { case = "new in a scope", against = "new and release", within = 1.5 },
    },
  }
end

bench.compare {
  name = "Making, filling and dropping 38.5 MB",
  bytes = LARGE_BYTES,
  cases = {
    loop("new and fill", "s.new('uint8', t):fill(1)", shstore, LARGE_BYTES),
    bench.limits.memset(LARGE_BYTES),
  },
  targets = { { case = "new and fill", against = "memset", within = 1.25 } },
}

local function seconds_for_each_of(count)
  local kept, start = {}, os.clock()
  for i = 1, count do
    kept[i] = shstore.new("float32", 16)
  end
  local seconds = (os.clock() - start) / #kept
  for _, s in ipairs(kept) do
    s:release()
  end
  shstore.trim()
  return seconds
end

local GROWTH = "Time for each of a million live storages, against 100,000"
if bench.is_wanted(GROWTH) then
  local usual = seconds_for_each_of(1e5)
  bench.figure {
    name = GROWTH,
    value = seconds_for_each_of(1e6) / usual,
    unit = "times",
    at_most = 1.5,
  }
end
