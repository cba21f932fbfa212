--- Encoding and decoding: against string.buffer, and at the usual size against ten times it.
local bench = require "bench.support"
local shstore = require "shstore"

local encode, decode = shstore.encode, shstore.decode
local FUNCTIONS = { functions = true }

local function round_trip(name, value, options)
  local decoding = options and options.functions and FUNCTIONS or nil
  return {
    name = name,
    run = function(n)
      for _ = 1, n do
        assert(decode(encode(value, options), decoding))
      end
    end,
  }
end

local function against_string_buffer(name, value)
  local found, buffer = pcall(require, "string.buffer")
  if not found then
    return bench.skip(name, "this LuaJIT has no string.buffer")
  end
  local function run(n)
    for _ = 1, n do
      assert(buffer.decode(buffer.encode(value)))
    end
  end
  bench.compare {
    name = name,
    cases = { round_trip("shstore", value), { name = "string.buffer", run = run } },
    targets = { { case = "shstore", against = "string.buffer", within = 3 } },
  }
end

against_string_buffer("Encode and decode a small nested table", {
  id = 12345,
  name = "sample",
  weight = 0.75,
  valid = true,
  shape = { 3, 224, 224 },
  origin = { file = "train/n01440764/10026.jpeg", box = { 12, 40, 180, 200 } },
})

local function closure_over(a, b)
  return function()
    return a + b
  end
end

bench.compare {
  name = "Encode and decode a function",
  cases = {
    round_trip("a number, for scale", 1, FUNCTIONS),
    round_trip("no upvalues", function() end, FUNCTIONS),
    round_trip("two upvalues", closure_over(1, 2), FUNCTIONS),
    {
      name = "a new closure each time",
      run = function(n)
        for i = 1, n do
          assert(decode(encode(closure_over(i, 2), FUNCTIONS), FUNCTIONS))
        end
      end,
    },
    round_trip("a module's function", math.sin, FUNCTIONS),
  },
  targets = { { case = "a new closure each time", against = "two upvalues", within = 1.5 } },
}

bench.compare {
  name = "Encode and decode a storage by reference",
  cases = {
    round_trip("4 KiB", shstore.new("uint8", 4096)),
    round_trip("64 MiB", shstore.new("uint8", 2 ^ 26, { zero = false })),
  },
  targets = { { case = "64 MiB", against = "4 KiB", within = 1.25 } },
}

--- Ten messages of `size` things against one of ten times as many.
local function growth(name, size, make, options)
  if not bench.is_wanted(name) then
    return
  end
  local small = round_trip("", make(size), options)
  local function run(n)
    small.run(10 * n)
  end
  bench.compare {
    name = name,
    items = 10 * size,
    cases = {
      { name = "ten messages", run = run },
      round_trip("one, ten times the size", make(10 * size), options),
    },
    targets = { { case = "one, ten times the size", against = "ten messages", within = 1.5 } },
  }
end

local function list_of(make_item)
  return function(count)
    local list = {}
    for i = 1, count do
      list[i] = make_item(i)
    end
    return list
  end
end

local function record(i)
  return { index = i, score = i / 3, label = "class " .. i % 10 }
end

local function one_element()
  return shstore.new("float32", 1)
end

local function bytes(count)
  return shstore.new("uint8", count):fill(1)
end

growth("Message growth: a million numbers", 1e5, list_of(math.sqrt))
growth("Message growth: 100,000 records", 1e4, list_of(record))
growth("Message growth: 100,000 storages", 1e4, list_of(one_element))
growth("Message growth: 100 MB by copy", 1e7, bytes, { copy = true })
