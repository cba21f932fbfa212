local support = require "spec.support"

local CAPS = { as = 2 ^ 30, cpu = 10 }

local PRELUDE = [[
  local shstore = require "shstore"
  local function ones(count)
    local list = {}
    for i = 1, count do list[i] = 1 end
    return list
  end
  local function nest(depth)
    local value = {}
    for _ = 2, depth do value = { value } end
    return value
  end
  local function loader(options)
    options.size, options.workers, options.sample = options.size or 1, 0, function() end
    return shstore.loader(options)
  end
  local function return_ones(count)
    return shstore.pool({ workers = 1 }):call(function() return unpack(ones(count)) end)
  end
]]

-- What is limited, a call at the limit if that is cheap, one past it, and what its error says.
local LIMITS = {
  { "dimensions", "shstore.new('int8', ones(8))", "shstore.new('int8', ones(9))", "1 to 8" },
  { "nested tables", "shstore.from('int8', nest(8))", "shstore.from('int8', nest(1e6))", "of 8" },
  { "bytes", nil, "shstore.new('int64', { 2 ^ 30, 2 ^ 30 })", "limit is 2^53 bytes" },
  { "the heap", nil, "shstore.new('int8', 2 ^ 50)", "SHSTORE_HEAP_LIMIT" },
  { "a descriptor's memory", nil, "shstore.new('int8', 2 ^ 50, { shared = 'fd' })", "limit is" },
  { "a name's memory", nil, "shstore.new('int8', 2 ^ 50, { shared = 'name' })", "the limit" },
  { "private memory", nil, "shstore.new('int8', 2 ^ 50, { shared = false })", "limit of" },
  { "a name's length", nil, "shstore.open(('x'):rep(1e7))", "limit is 255" },
  { "a handle's length", nil, "shstore.open('shstore:' .. ('x'):rep(1e7))", "damaged" },
  { "a path's length", nil, "shstore.map('int8', ('x/'):rep(2100))", "too long" },
  { "a message's nesting", "shstore.encode(nest(200))", "shstore.encode(nest(1e6))", "than 200" },
  { "a job's results", "return_ones(7900)", "return_ones(7990)", "Lua stack" },
  { "workers", nil, "shstore.pool { workers = 1025 }", "0 to 1024" },
  {
    "kept descriptors",
    "shstore.pool { workers = 1, keep_fds = ones(1024) }",
    "shstore.pool { keep_fds = ones(1025) }",
    "limit is 1024",
  },
  { "a channel's capacity", nil, "shstore.channel(2 ^ 24 + 1)", "1 to 16777216" },
  { "a channel's memory", nil, "shstore.channel(2 ^ 24, { shared = 'heap' })", "out of memory" },
  { "a batch", nil, "loader { batch_size = 2 ^ 31 }", "1 to 2147483647" },
  { "prefetching", "loader { prefetch = 65536 }", "loader { prefetch = 65537 }", "0 to 65536" },
  { "ranks", "loader { shard = { 0, 2 ^ 31 } }", "loader { shard = { 0, 2 ^ 32 } }", "2147483648" },
  {
    "a field's dimensions",
    "loader { fields = { x = { 'int8', unpack(ones(7)) } } }",
    "loader { fields = { x = { 'int8', unpack(ones(8)) } } }",
    "limit is 7",
  },
  { "a shuffle", nil, "loader({ size = 2 ^ 45, shuffle = true }):epoch()()", "out of memory" },
}

describe("with 1 GiB of addresses and 10 seconds of CPU", function()
  for _, limit in ipairs(LIMITS) do
    local what, within, beyond, expected = unpack(limit, 1, 4)
    it("the limit on " .. what .. " is enforced and named", function()
      local script = ([[%s
        assert(%s)
        local ok, problem = pcall(function() assert(%s) end)
        assert(not ok, "it was not refused")
        print(problem)
      ]]):format(PRELUDE, within or "true", beyond)
      local options = { limits = CAPS, env = { SHSTORE_HEAP_LIMIT = 2 ^ 28 } }
      assert.matches(expected, support.start(script, options):get(), 1, true)
    end)
  end
end)
