--- The pool beside the machine's limits, and how its costs grow.
local bench = require "bench.support"
local cases = require "bench.cases.pool"
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef [[
  int sched_getaffinity(int, size_t, void *);
  int sched_setaffinity(int, size_t, const void *);
]]

local nothing, make_and_fill = cases.nothing, cases.make_and_fill
local on_pool, empty_calls = cases.on_pool, cases.empty_calls

local empty_job = cases.empty_job()
table.insert(empty_job.cases, 2, empty_calls("with 16 workers", 16))
table.insert(empty_job.targets, { case = "with 16 workers", against = "Unix socket", faster = 1 })
bench.compare(empty_job)

local function on_one_core(measure)
  local all, one = ffi.new "uint8_t[1024]", ffi.new "uint8_t[1024]"
  ffi.C.sched_getaffinity(0, 1024, all)
  local cpu = tonumber(support.read_file("/proc/self/status"):match "Cpus_allowed_list:%s*(%d+)")
  one[math.floor(cpu / 8)] = 2 ^ (cpu % 8)
  ffi.C.sched_setaffinity(0, 1024, one)
  measure()
  ffi.C.sched_setaffinity(0, 1024, all)
end

on_one_core(function()
  bench.compare {
    name = "An empty job, all on one core",
    latency = true,
    cases = { empty_calls("pool:call", 2), bench.limits.socket_round_trip() },
    targets = { { case = "pool:call", against = "Unix socket", within = 1.5 } },
  }
end)

local function calls_with_storage(name, bytes)
  local storage
  return on_pool(name, 2, function(pool, n)
    storage = storage or shstore.new("uint8", bytes)
    for _ = 1, n do
      pool:call(nothing, storage)
    end
  end)
end

bench.compare {
  name = "A job given an existing storage",
  cases = {
    empty_calls("empty job", 2),
    calls_with_storage("4 KiB", 4096),
    calls_with_storage("1 GiB", 2 ^ 30),
  },
  targets = {
    { case = "4 KiB", against = "empty job", within = 2 },
    { case = "1 GiB", against = "empty job", within = 2 },
  },
}
collectgarbage()

for _, size in ipairs(cases.RETURNED) do
  bench.compare(cases.returning(size))
end

local function compute(first, last, results)
  for i = first, last do
    local x = i
    for _ = 1, 200 do
      x = math.sqrt(x + 1.5)
    end
    results[i] = x
  end
end

local results = shstore.new("float64", 20000)
bench.compare {
  name = "Compute-bound work",
  items = #results,
  cases = {
    on_pool("parallel_for, 2 workers", 2, function(pool, n)
      for _ = 1, n do
        pool:parallel_for(#results, compute, results)
      end
    end),
    {
      name = "plain loop",
      run = function(n)
        for _ = 1, n do
          compute(1, #results, results)
        end
      end,
    },
  },
  targets = { { case = "parallel_for, 2 workers", against = "plain loop", faster = 1.8 } },
}

local openmp = ffi.load(support.build .. "/bench/pool/openmp.so")
ffi.cdef "double bench_openmp(int threads, int64_t loops);"

local function empty_loops(name, workers, caller)
  return on_pool(name, workers, function(pool, n)
    pool = pool:with { caller = caller }
    for _ = 1, n do
      pool:parallel_for(1000, nothing)
    end
  end)
end

--- In a child, so that OpenMP's threads do not spin beside the other cases.
local function empty_openmp_loops(n)
  return support
    .fork(function()
      return openmp.bench_openmp(2, n)
    end)
    :get()
end

bench.compare {
  name = "An empty parallel_for",
  cases = {
    empty_loops("1 worker and the caller", 1, true),
    empty_loops("2 workers", 2, false),
    { name = "OpenMP, 2 threads", run = empty_openmp_loops },
    bench.limits.socket_round_trip(),
  },
  targets = {
    { case = "1 worker and the caller", against = "OpenMP, 2 threads", within = 1.5 },
    { case = "2 workers", against = "Unix socket", within = 1.5 },
  },
}

--- How many items the plain loop gets through in `seconds`.
local function items_in(seconds)
  local best = math.huge
  for _ = 1, 5 do
    local start = bench.now()
    compute(1, 2000, results)
    best = math.min(best, bench.now() - start)
  end
  return math.floor(2000 * seconds / best + 0.5)
end

local function compare_frames(name, idle_seconds, target)
  local items, pause = items_in(100e-6), shstore.new("int32", 1)
  local function frames(n, work)
    local seconds = 0
    for _ = 1, idle_seconds > 0 and 10 or n do
      if idle_seconds > 0 then
        pause:wait(1, 0, idle_seconds)
      end
      local start = bench.now()
      work()
      seconds = seconds + bench.now() - start
    end
    return idle_seconds > 0 and seconds / 10 or seconds
  end
  local ours = on_pool("1 worker and the caller", 1, function(pool, n)
    pool = pool:with { caller = true }
    return frames(n, function()
      pool:parallel_for(items, compute, results)
    end)
  end)
  local plain = {
    name = "plain loop",
    run = function(n)
      return frames(n, function()
        compute(1, items, results)
      end)
    end,
  }
  ours.once, plain.once = idle_seconds > 0, idle_seconds > 0
  target.case, target.against = ours.name, plain.name
  bench.compare { name = name, cases = { ours, plain }, targets = { target } }
end

compare_frames("parallel_for on 100 us of work, back to back", 0, { faster = 1.7 })
compare_frames("parallel_for on 100 us of work, after 8 ms idle", 0.008, { within = 1.25 })

local function work_a_millisecond(started)
  started:atomic_add(1, 1)
  local stop = bench.now() + 1e-3
  while bench.now() < stop do
  end
end

local function count_started(started)
  return started:atomic_load(1)
end

-- Calls at the worst moment, just as one of 1,000 queued jobs has started. Returns the seconds that
-- the call took, and how many of those jobs started ahead of it once it was queued.
local function call_behind_queue(pool)
  local started, futures = shstore.new("int32", 1), {}
  for i = 1, 1020 do
    futures[i] = pool:submit(work_a_millisecond, started)
  end
  local view, seen = pool:with { priority = "high" }, count_started(started)
  while count_started(started) == seen do
  end
  local start = bench.now()
  local future = view:submit(count_started, started)
  seen = count_started(started)
  local ahead = future:get() - seen
  local seconds = bench.now() - start
  for i = #futures, 1, -1 do
    futures[i]:cancel()
  end
  pool:call(nothing)
  return seconds, ahead
end

local most_ahead = 0
local behind_queue = on_pool("high priority", 1, function(pool)
  local seconds, ahead = call_behind_queue(pool)
  most_ahead = math.max(most_ahead, ahead)
  return seconds
end)
behind_queue.once = true

if
  bench.compare {
    name = "An empty job behind 1,000 queued jobs of 1 ms",
    cases = {
      behind_queue,
      on_pool("one such job", 1, function(pool, n)
        for _ = 1, n do
          pool:call(work_a_millisecond, shstore.new("int32", 1))
        end
      end),
    },
    targets = { { case = "high priority", against = "one such job", within = 1.1 } },
  }
then
  bench.figure {
    name = "Queued jobs that started ahead of a high-priority one",
    value = most_ahead,
    unit = "jobs",
    at_most = 0,
  }
end

local function hold_until_set(gate)
  gate:wait(1, 0)
end

-- Every job is queued before the first may start. Returns the bytes that each took meanwhile.
local function queue_and_drain(pool, jobs)
  local gate, futures = shstore.new("int32", 1), {}
  collectgarbage()
  local before = collectgarbage "count" * 1024 + shstore.stats().overhead_bytes
  local start = bench.now()
  for id = 1, #pool do
    pool:submit_to(id, hold_until_set, gate)
  end
  for i = 1, jobs do
    futures[i] = pool:submit(nothing)
  end
  local seconds = bench.now() - start
  local bytes = collectgarbage "count" * 1024 + shstore.stats().overhead_bytes - before
  start = bench.now()
  gate:atomic_store(1, 1)
  gate:notify(1)
  for i = 1, jobs do
    futures[i]:get()
  end
  return (seconds + bench.now() - start) / jobs, bytes / jobs
end

local bytes_per_job = {}
local function queued(name, workers, jobs)
  local case = on_pool(name, workers, function(pool)
    local seconds
    seconds, bytes_per_job[name] = queue_and_drain(pool, jobs)
    return seconds
  end)
  case.once = true
  return case
end

if
  bench.compare {
    name = "Each of many queued jobs",
    rounds = 5,
    cases = {
      queued("of 100,000", 2, 1e5),
      queued("of 1,000,000", 2, 1e6),
      queued("of 100,000, 20 workers", 20, 1e5),
    },
    targets = {
      { case = "of 1,000,000", against = "of 100,000", within = 1.5 },
      { case = "of 100,000, 20 workers", against = "of 100,000", within = 1.5 },
    },
  }
then
  local usual = bytes_per_job["of 100,000"]
  bench.figure { name = "Memory for each of 100,000 queued jobs", value = usual, unit = "B" }
  bench.figure {
    name = "Memory for each of 1,000,000 queued jobs",
    value = bytes_per_job["of 1,000,000"],
    unit = "B",
    at_most = usual * 1.25,
  }
end

local function private_kibibytes(pid)
  local rollup = support.read_file(("/proc/%d/smaps_rollup"):format(pid))
  return tonumber(rollup:match "Private_Dirty:%s*(%d+)")
end

local function sleep(seconds)
  shstore.new("int32", 1):wait(1, 0, seconds)
end

if bench.is_beside_tables() then
  if bench.is_wanted "A forked worker's private memory" then
    local pool = shstore.pool { workers = 1 }
    pool:call(nothing, shstore.new("int32", 1))
    sleep(0.5)
    bench.figure {
      name = "A forked worker's private memory after a job with a small storage",
      value = private_kibibytes(pool:pids()[1]) * 1024 / 1e6,
      unit = "MB",
      at_most = 10,
    }
    pool:close()
  end
  return
end

-- These depend on the size of the process, so they are measured in a new one.
local function in_new_process(source)
  local output = io.popen(("%s -e '%s'"):format(support.luajit, source))
  local number = tonumber(output:read "*a")
  output:close()
  return number
end

local TIMED = 'local now = require("spec.support.posix").now %s local t = now() %s print(now() - t)'

local function timed_alone(name, setup, work)
  return {
    name = name,
    once = true,
    run = function()
      return in_new_process(TIMED:format(setup, work))
    end,
  }
end

local REQUIRE = 'local shstore = require "shstore"'
bench.compare {
  name = "Starting",
  cases = {
    timed_alone('require "shstore"', "", REQUIRE),
    timed_alone("a pool of 2", REQUIRE, "local pool = shstore.pool { workers = 2 }"),
    timed_alone("a pool of 20", REQUIRE, "local pool = shstore.pool { workers = 20 }"),
    timed_alone(
      "2, spawned",
      REQUIRE,
      'local pool = shstore.pool { workers = 2, start = "spawn" }'
    ),
  },
}

local function nanoseconds_run(pid)
  return tonumber(support.read_file(("/proc/%d/schedstat"):format(pid)):match "%d+")
end

if bench.is_wanted "An idle pool" then
  local pool = shstore.pool { workers = 2, job_timeout = 0.05, start = "spawn" }
  pool:map(make_and_fill, { 1, 2, 3, 4 })
  local function total_run_after(seconds)
    sleep(seconds)
    local total = 0
    for _, pid in ipairs(support.descendants()) do
      total = total + nanoseconds_run(pid)
    end
    return total
  end
  local settled = total_run_after(0.3)
  local used = total_run_after(1) - settled
  bench.figure {
    name = "An idle pool's CPU time in a second",
    value = used,
    unit = "ns",
    at_most = 0,
  }
  local private = private_kibibytes(pool:pids()[1])
  bench.figure { name = "An idle worker's private memory", value = private, unit = "KiB" }
  pool:close()
end
