local probes = require "spec.support.probes"
local threads = require "shstore.threads"

-- More than can wait, run and be unread at once, so that some have to wait for their turn.
local JOBS = 5

local function init()
  _G.is_ready = true
end

local function job()
  return _G.is_ready
end

local function run_jobs(pool)
  local answered, failed = 0, 0
  local function count(is_ready)
    answered = answered + (is_ready and 1 or 0)
  end
  local function persist(...)
    while not pcall(...) do
      failed = failed + 1
      assert(failed == 1, "more than one job failed")
    end
  end
  for _ = 1, JOBS do
    persist(pool.addjob, pool, job, count)
  end
  persist(pool.synchronize, pool)
  assert.equal(JOBS, answered + failed)
end

describe("killing a worker of threads", function()
  for _, prefix in ipairs { "pool.job_claimed", "pool.result_" } do
    it("at each " .. prefix .. " step costs at most one job, and blocks no other", function()
      probes.each_step({ prefix = prefix }, function(probe)
        probe:arm "children"
        local started, pool = pcall(threads, 1, init)
        if started then
          run_jobs(pool)
          pool:terminate()
        else
          assert.matches("died", pool)
        end
      end)
    end)
  end
end)
