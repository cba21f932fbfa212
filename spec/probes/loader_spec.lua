local helpers = require "spec.loader.helpers"
local probes = require "spec.support.probes"
local support = require "spec.support"

describe("a loader", function()
  it("loses no sample when a worker dies at any step outside one", function()
    local steps = probes.each_step(function(probe)
      probe:arm "children"
      local started, loader = pcall(helpers.loader, { size = 2, workers = 1 })
      local ran, outcome = false, loader
      if started then
        ran, outcome = pcall(helpers.drain, loader:epoch())
      end
      if ran then
        assert.same({ { 1, 2 } }, outcome)
      else
        assert(outcome:find "supervisor" or not started and outcome:find "died", outcome)
      end
    end)
    support.note("killed at %d steps of an epoch", steps)
  end)

  it("loses no item when a stream's reader or worker dies at any step", function()
    local large = ("x"):rep(10000)
    local options = helpers.streamed { workers = 1, batch_size = 2, sources = { 1 } }
    options.fields = { index = "int64", draw = "int32", ragged = { "int8", -1 } }
    function options.stream()
      local items = { { 1 }, { 2, large }, { 3 } }
      return function()
        return table.remove(items, 1)
      end
    end
    function options.sample(item)
      return { index = item[1], draw = 0, ragged = { 1 } }
    end
    local steps = probes.each_step(function(probe)
      probe:arm "children"
      local started, loader = pcall(helpers.loader, options)
      local ran, outcome = false, loader
      if started then
        ran, outcome = pcall(function()
          return helpers.drain_stream(loader:epoch())
        end)
      end
      if ran then
        assert.same({ { 1, 2 }, { 3 } }, outcome)
      else
        assert(outcome:find "supervisor" or not started and outcome:find "died", outcome)
      end
    end)
    support.note("killed at %d steps of a stream's epoch", steps)
  end)

  it("raises when any call of the caller fails, and can then go on", function()
    local options = { size = 3, batch_size = 2, workers = 1, shuffle = true, on_error = "skip" }
    options.fields = { index = "int64", draw = "int32" }
    function options.sample(index, out)
      helpers.record(index, out)
      assert(index ~= 2)
    end
    local calls = probes.each_call({ action = "fail_onward" }, function(probe)
      local loader, batches = helpers.loader(options), {}
      local iterator = loader:epoch()
      local ok, problem = probe:pcall(function()
        for _, indices in iterator do
          table.insert(batches, indices:totable())
        end
      end)
      assert(ok or problem:find "memory" or problem:find "cannot", problem)
      assert.same({ 1, 3 }, helpers.sorted(helpers.flatten { batches, (helpers.drain(iterator)) }))
    end)
    support.note("failed %d calls of an epoch", calls)
  end)
end)
