--- The pool's cases, for bench/pool.lua and for the comparison with peers.
local bench = require "bench.support"
local ffi = require "ffi"
local shstore = require "shstore"

local cases = {}

local function nothing() end

local function make_and_fill(bytes)
  return shstore.new("uint8", bytes):fill(7)
end

cases.nothing, cases.make_and_fill = nothing, make_and_fill

--- A case with a pool of its own.
---@param run fun(pool: table, n: integer): number?
---@return bench.Case
function cases.on_pool(name, workers, run, is_scoped)
  local case, pool = { name = name }, nil
  function case.setup()
    pool = shstore.pool { workers = workers, scoped = is_scoped }
  end
  function case.run(n)
    return run(pool, n)
  end
  function case.teardown()
    pool:close()
  end
  return case
end

---@return bench.Case
function cases.empty_calls(name, workers)
  return cases.on_pool(name, workers, function(pool, n)
    for _ = 1, n do
      pool:call(nothing)
    end
  end)
end

---@return bench.Comparison
function cases.empty_job()
  return {
    name = "An empty job, there and back",
    latency = true,
    cases = { cases.empty_calls("pool:call", 2), bench.limits.socket_round_trip() },
    targets = { { case = "pool:call", against = "Unix socket", faster = 8 } },
  }
end

cases.RETURNED = {
  { label = "4 KiB", bytes = 4096 },
  { label = "1 MiB", bytes = 2 ^ 20, within = 1.3 },
  { label = "8 MiB", bytes = 2 ^ 23, within = 1.3 },
  { label = "38.5 MB", bytes = 64 * 3 * 224 * 224 * 4, within = 1.25 },
}

--- The caller reads the last byte of each result, and releases it. The pool is scoped. A second
--- case leaves the results to the collector on both sides.
---@param size table one of `cases.RETURNED`
---@return bench.Comparison
function cases.returning(size)
  local bytes, checked = size.bytes, false
  local ours = cases.on_pool("pool:call", 2, function(pool, n)
    if not checked then
      local result = pool:call(make_and_fill, bytes)
      checked = assert(ffi.string(result:data(), #result) == ("\7"):rep(bytes), "wrong result")
      result:release()
    end
    for _ = 1, n do
      local result = pool:call(make_and_fill, bytes)
      assert(result[bytes] == 7)
      result:release()
    end
  end, true)
  local dropped = cases.on_pool("left to the collector", 2, function(pool, n)
    for _ = 1, n do
      assert(pool:call(make_and_fill, bytes)[bytes] == 7)
    end
  end)
  return {
    name = "A worker makes, fills and returns " .. size.label,
    bytes = bytes,
    latency = bytes <= 2 ^ 20, -- slower work gives too few samples for a percentile
    cases = { ours, dropped, bench.limits.memset(bytes) },
    targets = {
      { case = "pool:call", against = "memset", within = size.within },
      { case = dropped.name, against = "memset" },
    },
  }
end

return cases
