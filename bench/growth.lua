--- What must not grow: the memory for each unit of work, at the usual size and at ten times it, and
--- the time of the heap's own work beside what others have on it.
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

local MANY, NEARLY_FLAT = 5e5, 2

local function median_seconds(work, turns)
  local seconds = {}
  for turn = 1, turns do
    local start = bench.now()
    work()
    seconds[turn] = bench.now() - start
  end
  table.sort(seconds)
  return seconds[math.ceil(turns / 2)]
end

---@class bench.Crowding
---@field name string
---@field seconds fun(): number
---@field beside fun(): any makes the crowd, and returns what keeps it
---@field against? fun(): any the crowd to compare with, by default none

--- Each side is timed in a process of its own, which has a heap of its own.
---@param crowding bench.Crowding
local function compare_crowds(crowding)
  if not bench.is_wanted(crowding.name) then
    return
  end
  local function seconds_beside(make_crowd)
    return support
      .fork(function()
        local crowd = make_crowd and make_crowd()
        collectgarbage()
        collectgarbage "stop"
        return crowding.seconds(), crowd ~= nil
      end)
      :get(300)
  end
  local ratio = seconds_beside(crowding.beside) / seconds_beside(crowding.against)
  bench.figure { name = crowding.name, value = ratio, unit = "times", at_most = NEARLY_FLAT }
end

local function storages(count, options)
  local list = {}
  for i = 1, count do
    list[i] = shstore.new("int32", 1, options)
  end
  return list
end

local function live_storages()
  return storages(MANY)
end

local function queued_storages()
  return shstore.channel(1):send(storages(MANY))
end

local function received_storages()
  queued_storages():receive()
end

local function channel_seconds()
  local storage = shstore.new("int32", 1)
  return median_seconds(function()
    local channel = shstore.channel(1):send(storage)
    channel:receive():release()
    channel:release()
  end, 1001)
end

for _, case in ipairs {
  { "beside 500,000 storages", live_storages },
  { "beside 500,000 in another channel", queued_storages },
  { "after another has carried 500,000", received_storages },
} do
  local name = "The life of a channel that carried a storage, " .. case[1]
  compare_crowds { name = name, seconds = channel_seconds, beside = case[2] }
end

-- Any memory makes a fork slower, so the comparison is with as many private storages.
compare_crowds {
  name = "Replacing a worker beside a million storages, against private ones",
  seconds = function()
    local pool = shstore.pool { workers = 1, max_jobs = 1, start = "fork" }
    local seconds = median_seconds(function()
      pool:call(pools.nothing)
    end, 21)
    pool:close()
    return seconds
  end,
  beside = function()
    return storages(1e6)
  end,
  against = function()
    return storages(1e6, { shared = false })
  end,
}

compare_crowds {
  name = "Opening another process's handle, beside 200 more processes",
  seconds = function()
    local pool = shstore.pool { workers = 1 }
    local handle = pool:call(function()
      local storage = shstore.new("int32", 1)
      package.loaded["bench.kept"] = storage
      return storage:share()
    end)
    local seconds = median_seconds(function()
      assert(shstore.open(handle)):release()
    end, 1001)
    pool:close()
    return seconds
  end,
  beside = function()
    local pool = shstore.pool { workers = 200 }
    pool:broadcast(pools.nothing)
    return pool
  end,
}
