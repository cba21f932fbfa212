--- Memory for each unit of work, at the usual size and at ten times it. The growth of time is
--- measured beside each area's other benchmarks.
local bench = require "bench.support"
local loaders = require "bench.cases.loader"
local pools = require "bench.cases.pool"
local shstore = require "shstore"
local support = require "spec.support"

local FLAT = 1.25

--- `bytes_for` runs in a new process for each size, so that neither inherits the other's memory.
---@param name string with a %d for the size
---@param bytes_for fun(size: integer): number
local function compare_sizes(name, usual, bytes_for)
  if not bench.is_wanted(name) then
    return
  end
  local bound
  for _, size in ipairs { usual, 10 * usual } do
    local each = support
      .fork(function()
        return bytes_for(size) / size
      end)
      :get()
    bench.figure { name = name:format(size), value = each, unit = "B", at_most = bound }
    bound = each * FLAT
  end
end

--- How far `work` raises the most memory that this process has had, shared pages included.
local function peak_added(work)
  collectgarbage()
  local before = support.memory "VmRSS"
  work()
  return support.memory "VmHWM" - before
end

compare_sizes("Memory for each of %d live storages of 64 B", 1e5, function(count)
  return peak_added(function()
    local kept = {}
    for i = 1, count do
      kept[i] = shstore.new("float32", 16):fill(1)
    end
    assert(#kept == count)
  end)
end)

compare_sizes("Memory to encode and decode each of %d records", 2e4, function(count)
  local records = {}
  for i = 1, count do
    records[i] = { index = i, score = i / 3 }
  end
  return peak_added(function()
    assert(#shstore.decode(shstore.encode(records)) == count)
  end)
end)

-- Proportional sizes, so that a page which several processes map counts once in all.
local function memory_with_descendants()
  local pids, bytes = support.descendants(), 0
  pids[#pids + 1] = support.pid()
  for _, pid in ipairs(pids) do
    local rollup = support.read_file(("/proc/%d/smaps_rollup"):format(pid))
    bytes = bytes + 1024 * (rollup:match "Pss_Anon:%s*(%d+)" + rollup:match "Pss_Shmem:%s*(%d+)")
  end
  return bytes
end

compare_sizes("Memory for each of %d workers", 2, function(workers)
  local before = memory_with_descendants()
  local pool = shstore.pool { workers = workers }
  pool:broadcast(pools.make_and_fill, 4096)
  local bytes = memory_with_descendants() - before
  pool:close()
  return bytes
end)

compare_sizes("A loader's heap for each of %d samples, beside the data", 6e4, function(count)
  local set = loaders.data_set(256, count, 28, 28)
  local before, peak = shstore.stats().live_bytes, 0
  local loader = loaders.new_loader(set, "batch")
  for batch in loader:epoch() do
    peak = math.max(peak, shstore.stats().live_bytes - before)
    batch.image:release()
  end
  loader:close()
  return peak
end)
