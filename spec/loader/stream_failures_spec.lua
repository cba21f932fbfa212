local helpers = require "spec.loader.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, epoch, sources = helpers.drain_stream, helpers.stream_epoch, helpers.sources
local error_of = support.error_of

local function new_stream(options)
  return helpers.loader(helpers.streamed(options))
end

--- `count_up`, but for item 203, which is what `fault` returns while `is_broken[1]` is 1.
local function failing(fault, is_broken)
  return function(source)
    local next_item = helpers.count_up(source)
    return function()
      local item = next_item()
      if item == 203 and (not is_broken or is_broken[1] == 1) then
        return fault()
      end
      return item
    end
  end
end

local FAULTS = {
  raises = {
    "cut short\nstack traceback",
    function()
      error "cut short"
    end,
  },
  ["returns nil and a message"] = {
    "cut short",
    function()
      return nil, "cut short"
    end,
  },
  ["gives what cannot be sent"] = {
    "coroutine",
    function()
      return coroutine.create(print)
    end,
  },
  crashes = { "the reader died: " .. pools.CRASHED, pools.crash },
  hangs = {
    "the reader timed out",
    function()
      pools.pass(pools.gate())
    end,
    timeout = 0.5,
  },
}

for name, fault in pairs(FAULTS) do
  describe("a source that " .. name, function()
    local NAMED = "source 2 %({ count = 5, id = 2 }%) failed at item 3 %(epoch 1%): .*" .. fault[1]

    it("is named when its batch is reached, and is read again if asked", function()
      local is_broken = shstore.from("int8", { 1 })
      local loader =
        new_stream { stream = failing(fault[2], is_broken), job_timeout = fault.timeout }
      local iterator = loader:epoch()
      assert.same({ 101, 102, 103, 201 }, iterator().index:totable())
      assert.matches(NAMED, error_of(iterator))
      is_broken[1] = 0
      assert.same({ { 202, 203, 204, 205 }, { 301, 302 } }, (drain(iterator)))
    end)

    it("loses only its rest, also for a loader that resumes after it is mended", function()
      local reports = {}
      local options = { sources = sources(3, 5, 9), job_timeout = fault.timeout }
      function options.on_error(source, message)
        table.insert(reports, source.id)
        assert.matches(NAMED, message)
      end
      options.stream = failing(fault[2])
      local loader = new_stream(options)
      local iterator = loader:epoch()
      iterator()
      assert.same(
        { {}, { 202, 301, 302, 303 } },
        { { unpack(reports) }, iterator().index:totable() }
      )
      options.resume, options.stream = loader:state(), helpers.count_up
      local rest = { drain(iterator) }
      assert.same({ { 304, 305, 306, 307 }, { 308, 309 } }, rest[1])
      assert.same(rest, { epoch(options) })
      assert.same({ 2 }, reports)
    end)
  end)
end

describe("a stream that skips", function()
  it("reports sources that cannot be opened, even after the last batch", function()
    local reports = {}
    local batches = epoch {
      sources = { "/nonexistent/a", "items", "nothing", "/nonexistent/b" },
      on_error = function(source, message)
        table.insert(
          reports,
          source .. ": " .. (message:match "No such file" or message:match "got %a+")
        )
      end,
      stream = function(source)
        if source == "items" then
          return helpers.count_up { id = 1, count = 4 }
        end
        return source ~= "nothing" and io.lines(source)
      end,
    }
    assert.same({ { 101, 102, 103, 104 } }, batches)
    assert.same(
      { "/nonexistent/a: No such file", "nothing: got boolean", "/nonexistent/b: No such file" },
      reports
    )
  end)

  for name, fail in pairs { raises = error, crashes = pools.crash } do
    it("loses only a sample that " .. name .. ", and names its source", function()
      local options, reports = { fields = { index = "int64", draw = "int32" } }, {}
      function options.sample(item, out)
        helpers.record(item, out)
        return item == 203 and fail "spoilt"
      end
      local origin = "item 3 of source 2 %({ count = 5, id = 2 }%): "
      assert.matches("sample 6 failed %(epoch 1, batch 2%): " .. origin, error_of(epoch, options))
      function options.on_error(position, message)
        table.insert(reports, position)
        assert.matches("^" .. origin, message)
      end
      local batches, draws, positions = epoch(options)
      local _, expected = epoch {}
      table.remove(expected[2], 2)
      assert.same({ { 202, 204, 205 }, { 5, 7, 8 }, { 6 } }, { batches[2], positions[2], reports })
      assert.same(expected, draws)
    end)
  end

  it("still has its set number of batches when one is emptied", function()
    local loader = new_stream { batches = 2, on_error = "skip", sample = error }
    local iterator = loader:epoch()
    assert.same({ { {}, {} }, { {}, {} }, {} }, { { iterator() }, { iterator() }, { iterator() } })
  end)

  it("still raises if the reader cannot be replaced", function()
    local loader = new_stream {
      on_error = "skip",
      stream = pools.crash,
      init = function()
        return shstore.worker().restarts > 0 and pools.crash()
      end,
    }
    assert.matches("the stream's reader failed.*init", error_of(loader:epoch()))
  end)
end)

describe("a stream whose processes are killed from outside", function()
  local function large_items(source)
    local next_item = helpers.count_up(source)
    return function()
      local item = next_item()
      return item
        and { item, ("x"):rep(item % 2 * 10000), item % 3 == 0 and shstore.from("int32", { item }) }
    end
  end

  local function options(on_error)
    return {
      sources = sources(99, 99, 99, 99),
      shuffle = true,
      shuffle_buffer = 20,
      stream = large_items,
      on_error = on_error,
      fields = { index = "int64", draw = "int32" },
      sample = function(item, out)
        helpers.record(item[3] and item[3][1] or item[1], out)
      end,
    }
  end

  local function drain_killing(loader, pool)
    local iterator, count = loader:epoch(), 0
    return drain(function()
      count = count + 1
      local pid = getmetatable(loader).loader[pool]:pids()[1]
      if count % 15 == 0 and pid then
        support.kill(pid)
      end
      return iterator()
    end)
  end

  it("loses nothing to the reader's deaths", function()
    assert.same({ epoch(options()) }, { drain_killing(new_stream(options()), "reader") })
  end)

  for _, pool in ipairs { "reader", "pool" } do
    it(("closes after an epoch has found the supervisor of its %s dead"):format(pool), function()
      local loader = new_stream(options())
      local core = getmetatable(loader).loader
      local survivor = core[pool == "pool" and "reader" or "pool"]:pids()[1]
      local iterator = loader:epoch()
      iterator()
      support.kill(core[pool]:call(pools.supervisor_pid))
      assert.matches(
        "supervisor died",
        error_of(core[pool].call, core[pool], pools.pass, pools.gate())
      )
      assert.matches("supervisor died", error_of(drain, iterator))
      assert.equal(loader, loader:close():close())
      support.wait_gone(survivor)
    end)
  end

  it("delivers or reports each item exactly once when workers die", function()
    local whole, lost = helpers.flatten((epoch(options()))), {}
    local batches = drain_killing(
      new_stream(options(function(position)
        table.insert(lost, whole[position])
      end)),
      "pool"
    )
    assert.same(helpers.sorted { whole }, helpers.sorted { lost, unpack(batches) })
    assert.is_true(#lost <= 6)
  end)
end)
