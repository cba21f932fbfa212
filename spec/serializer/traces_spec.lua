-- Compiled traces outlive the job that they were recorded in. Each spec here sends one prototype
-- again and again with other upvalues, and runs it hot enough to be compiled.
local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"
local traceinfo = require("jit.util").traceinfo

local send = helpers.send
local TURNS, JOBS = 1000, 12

local function each_job(run)
  jit.off(run) -- only the jobs are to be compiled
  for job = 1, JOBS do
    run(job)
  end
end
jit.off(each_job)

local function sum_of(term)
  return function(turns)
    local sum = 0
    for _ = 1, turns do
      sum = sum + term
    end
    return sum
  end
end

local function sum_of_calls(fn)
  return function(turns)
    local sum = 0
    for _ = 1, turns do
      sum = sum + fn()
    end
    return sum
  end
end

local function constant(value)
  return function()
    return value
  end
end

local function counter(count)
  local function increment()
    count = count + 1
  end
  return increment, function()
    return count
  end
end

local function is_loop(trace)
  return traceinfo(trace).linktype == "loop"
end

describe("a hot function sent again with other upvalues", function()
  before_each(function()
    jit.flush()
  end)

  it("sees a constant one", function()
    each_job(function(job)
      assert.equal(job * TURNS, send(sum_of(job))(TURNS))
    end)
  end)

  it("sees one that it assigns to, afresh each time", function()
    each_job(function(job)
      local total = job
      local copy = send(function(turns)
        for _ = 1, turns do
          total = total + 2
        end
        return total
      end)
      assert.same({ job + 2 * TURNS, job + 4 * TURNS }, { copy(TURNS), copy(TURNS) })
    end)
  end)

  it("sees one whose type has changed", function()
    each_job(function(job)
      local term = ({ job, tostring(job), helpers.int64(job) })[job % 3 + 1]
      assert.equal(job * TURNS, tonumber(send(sum_of(term))(TURNS)))
    end)
  end)

  it("sees those of a function that its trace has inlined", function()
    each_job(function(job)
      assert.equal(job * TURNS, send(sum_of_calls(constant(job)))(TURNS))
      assert.equal(job * TURNS, send(sum_of_calls(select(2, counter(job))))(TURNS))
    end)
  end)

  it("sees them through closures of its own making", function()
    each_job(function(job)
      local copy = send(function(turns)
        local function term()
          return job
        end
        local sum = 0
        for _ = 1, turns do
          sum = sum + term()
        end
        return sum
      end)
      assert.equal(job * TURNS, copy(TURNS))
    end)
  end)

  it("sees a write through an upvalue that was not shared when it was compiled", function()
    each_job(function(job)
      local increment, get = counter(0)
      local is_shared = job > JOBS / 2
      if not is_shared then
        increment = counter(0)
      end
      local copy = send(function(turns)
        local sum = 0
        for _ = 1, turns do
          increment()
          sum = sum + get()
        end
        return sum
      end)
      assert.equal(is_shared and TURNS * (TURNS + 1) / 2 or 0, copy(TURNS))
    end)
  end)

  it("leaves the closures that escaped from earlier jobs their own values", function()
    local kept = {}
    each_job(function(job)
      local calls = 0
      local copy = send(function()
        return function()
          calls = calls + 1
          return job, calls
        end
      end)
      kept[job] = { job = send(sum_of(job)), inner = copy() }
      for earlier, closures in ipairs(kept) do
        assert.equal(earlier * TURNS, closures.job(TURNS))
        assert.equal(earlier * TURNS, sum_of_calls(closures.inner)(TURNS))
        assert.equal((job - earlier + 1) * (TURNS + 1), select(2, closures.inner()))
      end
    end)
  end)

  it("runs the trace that its first job recorded", function()
    if not jit.status() then
      return pending "the JIT is off"
    end
    local recorded_in = {}
    each_job(function(job)
      local copy = send(sum_of_calls(constant(job)))
      -- Where LuaJIT has integers, a side trace may loop too, for a sum that starts as one.
      local is_root
      local function listen(event, trace, where, _, parent)
        if event == "start" then
          is_root = parent == nil
        elseif event == "stop" and is_root and where == copy and is_loop(trace) then
          recorded_in[#recorded_in + 1] = job
        end
      end
      jit.attach(listen, "trace")
      copy(TURNS)
      jit.attach(listen)
    end)
    assert.same({ 1 }, recorded_in)
  end)

  it("leaves no storage alive in its traces", function()
    local before = helpers.live_blocks()
    local function job_on(storage)
      return function()
        local function set(i)
          storage[i] = i
        end
        for i = 1, #storage do
          set(i)
        end
      end
    end
    each_job(function()
      send(job_on(shstore.new("int32", TURNS)))()
    end)
    assert.equal(before, helpers.live_blocks())
  end)
end)
