local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local JOBS = 4
local PRIORITIES = { "normal", "low", "normal", "high" }

local function job(runs, i)
  runs:atomic_add(i, 1)
  local method = i == 2 and jit.os ~= "Windows" and "fd" or "heap"
  return shstore.new("int32", 1, { shared = method }):fill(i), ("x"):rep(i == 3 and 1000 or 0)
end

-- Each job ran at most once, and either has its own result or died.
local function count_deaths(futures, runs)
  local deaths = 0
  for i, future in ipairs(futures) do
    assert(future:wait(30), "a job hangs")
    if future:status() == "done" then
      assert(future:get()[1] == i and runs[i] == 1)
    else
      assert(future:status() == "died" and runs[i] <= 1, select(2, pcall(future.get, future)))
      deaths = deaths + 1
    end
  end
  return deaths
end

local function await_sleep(pool)
  for _, pid in pairs(pool:pids()) do
    support.wait_until(function()
      return not (support.process_state(pid) or "gone"):find "[RD]"
    end)
  end
end

-- The results are announced by the descriptor alone, so a lost ring would hang.
local function run_jobs(pool)
  local runs, futures = shstore.new("int32", JOBS), {}
  await_sleep(pool)
  for i = 1, JOBS do
    local view = pool:with { priority = PRIORITIES[i] }
    futures[i] = i == 1 and view:submit_to(1, job, runs, i) or view:submit(job, runs, i)
  end
  if support.is_windows then
    for _, future in ipairs(futures) do
      assert(shstore.select({ future }, 30))
    end
    return count_deaths(futures, runs)
  end
  local left = JOBS
  while left > 0 do
    assert(posix.readable(pool:fd(), 30), "the descriptor stays silent")
    left = left - pool:poll()
  end
  return count_deaths(futures, runs)
end

-- Gives nil if the probe struck the pool as it started.
local function start_under(probe, options)
  probe:arm "children"
  local started, pool = pcall(helpers.maker(helpers.USUAL), options)
  local is_explained = started
    or pool:find "supervisor"
    or pool:find "died"
    or pool:find "could not"
  assert(is_explained or pool:find "init failed: .*memory", pool)
  return started and pool or nil
end

local function lose_at_most_one_job(probe)
  local pool = start_under(probe, { job_timeout = 60 })
  if not pool then
    return
  end
  local ran, deaths = pcall(run_jobs, pool)
  -- It outlasts the caller's spin, so that its worker has a sleeper to wake.
  local slow, problem = pcall(pool.call, pool, function(caller)
    support.wait_state(caller, "S")
  end, support.pid())
  probe:disarm()
  if pcall(pool.broadcast, pool, os.time) then
    assert(ran and deaths <= 1, deaths)
    assert(slow or problem:find "died", problem)
  else
    assert(ran or tostring(deaths):find "supervisor", tostring(deaths))
  end
end

describe("a pool", function()
  it("loses at most one job when a worker or the supervisor dies at any step", function()
    support.note("killed at %d steps of running jobs", probes.each_step(lose_at_most_one_job))
  end)

  it("fails a loop, and runs no range twice, when a process dies at any step", function()
    local function count_range(first, last, counts)
      for i = first, last do
        counts:atomic_add(i, 1)
      end
    end
    probes.each_step({ prefix = "pool." }, function(probe)
      local pool = start_under(probe, { workers = 1 })
      for _, caller in ipairs(pool and { false, true } or {}) do
        local counts, view = shstore.new("int32", 3), pool:with { caller = caller }
        local ok, problem = pcall(view.parallel_for, view, #counts, count_range, counts)
        assert(ok or problem:find "died", problem)
        for i = 1, #counts do
          assert(counts[i] == 1 or counts[i] == 0 and not ok)
        end
      end
    end)
  end)

  local function version()
    return package.loaded.probed
  end

  -- Gives what the workers are to have afterwards.
  local function try_reload(pool, old, new)
    package.preload.probed = loadstring("return " .. new)
    local ok, problem = pcall(pool.reload, pool, "probed")
    package.preload.probed = nil
    return ok and new or old, problem
  end

  it("reloads in all workers or in none when a process dies at any step", function()
    probes.each_step({ prefix = "pool." }, function(probe)
      local pool, expected = start_under(probe, { max_jobs = 1 }), nil
      for new = 1, pool and 2 or 0 do
        local problem
        expected, problem = try_reload(pool, expected, new)
        assert(expected == new or problem:find "died", problem)
        local ran, seen = pcall(pool.broadcast, pool, version)
        assert(ran or seen:find "died", seen)
        assert(not ran or seen[1] == expected and seen[2] == expected, "the versions are mixed")
      end
    end)
  end)

  it("reloads in all workers or in none when any call of the caller's fails", function()
    probes.each_call(function(probe)
      local pool = helpers.maker(helpers.USUAL)()
      package.preload.probed = loadstring "return 1"
      local ok = probe:pcall(pool.reload, pool, "probed")
      package.preload.probed = nil
      assert.same(ok and { 1, 1 } or {}, pool:broadcast(version))
    end)
  end)

  it("still delivers a descriptor that it cannot pass", function()
    support.require_linux "passing descriptors"
    probes.each_call({ prefix = "sendmsg" }, function(probe)
      local pool = assert(start_under(probe, { workers = 1 }))
      assert.equal(2, pool:call(job, shstore.new("int32", JOBS), 2)[1])
    end)
  end)

  it("does not hang when the supervisor dies while it ends an overdue job", function()
    probes.each_step({ prefix = "pool.job_policed" }, function(probe)
      local pool = start_under(probe, { workers = 1, job_timeout = 0.02 })
      local submitted, future = pcall(pool and pool.submit, pool, helpers.pass, helpers.gate())
      if submitted then
        assert(future:wait(30))
        assert(future:status() == "timeout" or probe:fired() and future:status() == "died")
      end
    end)
  end)

  for _, prefix in ipairs { "pool.", "pool.failure_written" } do
    it("does not hang on a death at " .. prefix .. "* while it recovers from a crash", function()
      probes.each_step({ prefix = prefix }, function(probe)
        local pool = start_under(probe, { workers = 1 })
        local submitted, crashed = pcall(pool and pool.submit, pool, helpers.crash)
        if submitted then
          assert(crashed:wait(30) and crashed:status() == "died")
        end
      end)
    end)
  end

  it("wakes a second worker when the caller's wake-up goes to one that has a job", function()
    local probe = probes.new("stop", 1e9, "pool.sleep_")
    local pool, gate = assert(start_under(probe, { workers = 2 })), helpers.gate()
    local first = pool:pids()[1]
    local function await_stop(step)
      support.wait_until(function()
        return probe:fired() == step and support.process_state(first) == "T"
      end, step)
    end
    await_sleep(pool)
    probe:rewind(1)
    pool:submit_to(1, math.abs, 1):get()
    await_stop "pool.sleep_chosen"
    pool:submit(helpers.pass, gate)
    probe:rewind(1)
    support.kill(first, "CONT")
    await_stop "pool.sleep_announced"
    local opener = pool:submit(helpers.open, gate)
    support.kill(first, "CONT")
    assert(opener:wait(10), "a job waits while a worker sleeps")
  end)

  for _, step in ipairs { "job_queued", "sleeper_chosen" } do
    it("leaves nothing behind when the caller dies at " .. step, function()
      probes.each_step({ prefix = "pool." .. step }, function(probe)
        probe:run(function()
          local pool = shstore.pool { workers = 1 }
          await_sleep(pool)
          pool:call(job, shstore.new("int32", JOBS), 1)
          pool:close()
        end)
        support.wait_until(function()
          return shstore.stats().overhead_bytes == 0
        end)
      end)
    end)
  end

  for _, start in ipairs(support.is_windows and { "spawn" } or { "fork", "fresh", "spawn" }) do
    it("raises a clear error when any call of the caller fails (" .. start .. ")", function()
      local calls = probes.each_call(function(probe)
        local pool
        local ok, problem = probe:pcall(function()
          pool = shstore.pool { workers = 1, start = start, init = os.clock }
          shstore.select({ pool:submit(os.clock) }, 30)
          assert(support.is_windows or pool:fd())
          for i = 1, JOBS do
            assert(
              pool:call(job, shstore.new("int32", JOBS), i, ("x"):rep(500), helpers.gate())[1] == i
            )
          end
        end)
        assert(
          ok or problem:find "cannot" or problem:find "could not" or problem:find "memory",
          problem
        )
        if pool then
          assert.equal(1, pool:call(math.abs, -1))
          pool:close()
        end
      end)
      support.note("failed %d calls", calls)
    end)
  end

  it("never hangs when any call of a worker or the supervisor fails", function()
    local calls = probes.each_call(function(probe)
      local pool = start_under(probe, { workers = 1, init = os.clock })
      for i = 0, pool and JOBS or -1 do
        local runs = shstore.new("int32", JOBS)
        local ok, result =
          pcall(pool.call, pool, i == 0 and helpers.crash or job, runs, i, ("x"):rep(500))
        assert(not ok or result[1] == i)
        assert(ok or result:find "worker 1" or result:find "supervisor", result)
      end
    end)
    support.note("failed %d calls", calls)
  end)
end)
