local helpers = require "spec.loader.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, error_of, new_loader = helpers.drain, support.error_of, helpers.loader
local FIELDS = { index = "int64", draw = "int32" }

local FAULTS = {
  raises = {
    message = "spoilt\nstack traceback:.*failures_spec",
    commit = function()
      error "spoilt"
    end,
  },
  ["raises a table"] = {
    message = "{ code = 7 }",
    commit = function()
      error { code = 7 }
    end,
  },
  crashes = { message = pools.CRASHED, commit = pools.crash },
  exits = {
    message = "status 3",
    commit = function()
      os.exit(3)
    end,
  },
  hangs = {
    message = "timed out",
    timeout = 0.5,
    commit = function()
      pools.pass(pools.gate())
    end,
  },
}

for name, fault in pairs(FAULTS) do
  describe("a sample that " .. name, function()
    local commit = fault.commit
    local function loader_with(on_error, runs)
      return new_loader {
        on_error = on_error,
        job_timeout = fault.timeout,
        fields = FIELDS,
        sample = function(index, out)
          runs:atomic_add(index, 1)
          helpers.record(index, out)
          return index == 6 and commit()
        end,
      }
    end

    it("is named when its batch is reached", function()
      local loader = loader_with("raise", shstore.new("int32", 10))
      local iterator = loader:epoch()
      assert.equal(4, #select(2, iterator()))
      assert.matches(
        "sample 6 failed %(epoch 1, batch 2%): .*" .. fault.message,
        error_of(iterator)
      )
      assert.equal(2, loader:state().batch)
    end)

    it("is all that is lost, and no sample runs twice", function()
      local runs, reports = shstore.new("int32", 10), {}
      local loader = loader_with(function(index, message)
        table.insert(reports, index)
        assert.matches(fault.message, message)
      end, runs)
      local batches, draws = drain(loader:epoch())
      local _, expected = helpers.epoch {}
      table.remove(expected[2], 2)
      assert.same({ { 1, 2, 3, 4 }, { 5, 7, 8 }, { 9, 10 } }, batches)
      assert.same(expected, draws)
      assert.same({ { 6 }, 9, 1 }, { reports, loader:stats().samples, loader:stats().skipped })
      assert.same({ 1, 1, 1, 1, 1, 1, 1, 1, 1, 1 }, runs:totable())
    end)
  end)
end

describe("a loader that skips", function()
  for _, fields in ipairs { FIELDS, "none" } do
    it("reports errors and crashes in one batch in order, with fields " .. type(fields), function()
      local reports = {}
      local loader = new_loader {
        size = 8,
        batch_size = 8,
        fields = fields,
        on_error = function(index, message)
          table.insert(
            reports,
            index .. " " .. (message:match(pools.CRASHED) and "crash" or message:match "odd")
          )
        end,
        sample = function(index, out)
          assert(index ~= 1 and index ~= 5, "odd")
          if index == 3 or index == 8 then
            pools.crash()
          end
          return out and out.index:fill(index) or index
        end,
      }
      local batch, indices = loader:epoch()()
      assert.same({ 2, 4, 6, 7 }, indices:totable())
      assert.same({ 2, 4, 6, 7 }, batch.index and batch.index:totable() or batch)
      assert.same({ "1 odd", "3 crash", "5 odd", "8 crash" }, reports)
    end)
  end

  local function failing_batch(options)
    function options.batch(indices)
      return indices[1] == 5 and pools.crash() or assert(indices[1] ~= 9)
    end
    options.size = 16
    return new_loader(options)
  end

  it("loses every sample of a batch function that fails, and drops the emptied batch", function()
    local lost = {}
    local loader = failing_batch {
      on_error = function(index)
        table.insert(lost, index)
      end,
    }
    assert.same({ { 1, 2, 3, 4 }, { 13, 14, 15, 16 } }, (drain(loader:epoch())))
    assert.same({ { 5, 6, 7, 8, 9, 10, 11, 12 }, 8 }, { lost, loader:stats().skipped })
    assert.matches("samples 5, 6, 7, 8 failed", error_of(drain, failing_batch({}):epoch()))
  end)

  it("delivers an emptied batch under shard", function()
    for _, fields in ipairs { { x = { "int8", 3 } }, "none" } do
      local iterator =
        failing_batch({ on_error = "skip", shard = { 0, 1 }, fields = fields }):epoch()
      iterator()
      local batch, indices = iterator()
      assert.equal(0, #indices)
      assert.same(fields.x and { 0, 3 } or {}, batch.x and batch.x:shape() or batch)
    end
  end)

  it("passes on the error of on_error, and makes the batch again if asked", function()
    local is_patient = false
    local loader = new_loader {
      workers = 0,
      on_error = function()
        assert(is_patient, "too many")
      end,
      sample = function(index)
        assert(index ~= 2)
      end,
    }
    local iterator = loader:epoch()
    assert.matches("too many", error_of(iterator))
    is_patient = true
    assert.same({ 1, 3, 4 }, drain(iterator)[1])
    assert.equal(1, loader:stats().skipped)
  end)

  it("does not take an error's text for Ctrl-C", function()
    local function sample(index)
      return index ~= 2 or error "download interrupted!"
    end
    local function stream(source)
      return source.id == 2 and error "interrupted!" or helpers.count_up(source)
    end
    assert.same({ 1, 3, 4 }, helpers.epoch({ workers = 0, on_error = "skip", sample = sample })[1])
    local batches = helpers.stream_epoch { workers = 0, on_error = "skip", stream = stream }
    assert.same({ 101, 102, 103, 301 }, batches[1])
  end)

  it("skips a sample or a source that runs out of memory itself, even with no workers", function()
    local function exhaust()
      return ("xx"):rep(2 ^ 30)
    end
    local function sample(index)
      return index ~= 2 or exhaust()
    end
    local function stream(source)
      return source.id == 2 and exhaust() or helpers.count_up(source)
    end
    for workers = 0, 1 do
      local batches = helpers.epoch { workers = workers, on_error = "skip", sample = sample }
      assert.same({ 1, 3, 4 }, batches[1])
      batches = helpers.stream_epoch { workers = workers, on_error = "skip", stream = stream }
      assert.same({ 101, 102, 103, 301 }, batches[1])
    end
  end)

  it("gives each sample the whole of job_timeout", function()
    local loader = new_loader {
      size = 16,
      batch_size = 16,
      job_timeout = 0.5,
      on_error = "skip",
      sample = function()
        pools.gate():wait(1, 0, 0.05)
      end,
    }
    assert.same({ support.sequence(16) }, (drain(loader:epoch())))
  end)

  for name, fail in pairs { raises = error, crashes = pools.crash } do
    it("still raises if a replacement's init " .. name, function()
      local loader = new_loader {
        workers = 1,
        on_error = "skip",
        sample = pools.crash,
        init = function()
          return shstore.worker().restarts > 0 and fail "no more"
        end,
      }
      assert.matches("init", error_of(loader:epoch()))
    end)
  end
end)

describe("a sample that returns a coroutine", function()
  local function sample(index)
    return { pid = pools.pid(), co = index == 2 and coroutine.create(print) }
  end

  it("is named with the path to it, and its worker lives", function()
    local loader = new_loader { workers = 1, sample = sample }
    local pids = loader:broadcast(pools.pid)
    assert.matches("sample 2 failed .*%.co is a coroutine", error_of(loader:epoch()))
    assert.same(pids, loader:broadcast(pools.pid))
  end)

  it("can be skipped", function()
    for workers = 0, 1 do
      local batches = helpers.epoch { workers = workers, sample = sample, on_error = "skip" }
      assert.same({ 1, 3, 4 }, batches[1])
    end
  end)
end)

describe("a loader whose workers are killed from outside", function()
  it("delivers or reports each sample exactly once", function()
    local lost = {}
    local loader = new_loader {
      size = 20000,
      batch_size = 100,
      on_error = function(index)
        table.insert(lost, index)
      end,
    }
    local iterator, count = loader:epoch(), 0
    local batches = drain(function()
      count = count + 1
      local pid = getmetatable(loader).loader.pool:pids()[1]
      local batch, indices = iterator()
      if count % 10 == 0 and pid then
        support.kill(pid)
      end
      return batch, indices
    end)
    assert.same(support.sequence(20000), helpers.sorted { lost, unpack(batches) })
    assert.is_true(#lost <= 20)
  end)
end)

describe("a batch function whose result cannot be sent", function()
  it("is blamed, with the samples of that batch", function()
    local loader = shstore.loader {
      size = 2,
      batch_size = 2,
      workers = 1,
      batch = function()
        return { co = coroutine.create(print) }
      end,
    }
    local problem = error_of(loader:epoch())
    loader:close()
    assert.matches("the batch of samples 1, 2 failed.*co is a coroutine", problem)
  end)
end)
