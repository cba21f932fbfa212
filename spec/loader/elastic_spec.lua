local helpers = require "spec.loader.helpers"
local support = require "spec.support"

--- Runs `count` batches, or all, on each rank. Gives the samples, each rank's batches and a state.
local function run_ranks(base, world, batch_size, saved, count)
  local samples, batches, state = {}, {}, nil
  for rank = 0, world - 1 do
    local options = { workers = 0, elastic = true, shard = { rank, world }, resume = saved }
    for key, value in pairs(base) do
      options[key] = value
    end
    options.batch_size = batch_size
    local loader = helpers.loader(options)
    local iterator, left = loader:epoch(), count or math.huge
    batches[rank + 1] = helpers.drain(function()
      left = left - 1
      if left >= 0 then
        return iterator()
      end
    end)
    table.insert(samples, helpers.flatten(batches[rank + 1]))
    state = loader:close():state()
  end
  return helpers.flatten(samples), batches, state
end

local function in_pairs()
  local batches = {}
  for i = 1, 50 do
    batches[i] = { 2 * i - 1, 2 * i }
  end
  return batches
end

describe("an elastic loader", function()
  for name, base in pairs {
    ["in order"] = { size = 100, even = false },
    shuffled = { size = 100, even = false, shuffle = true },
    ["in a sampler's batches"] = { size = 100, even = false, shuffle = true, sampler = in_pairs },
  } do
    it("gives each sample once over any changes of world and batch_size, " .. name, function()
      local first, _, saved = run_ranks(base, 4, 3, nil, 2)
      local second, third, rest
      second, _, saved = run_ranks(base, 3, 5, saved, 1)
      third, _, saved = run_ranks(base, 3, 5, saved, 2)
      rest, _, saved = run_ranks(base, 1, 7, saved)
      assert.same(base.sampler and { 16, 6, 12 } or { 24, 15, 30 }, { #first, #second, #third })
      assert.same(support.sequence(100), helpers.sorted { first, second, third, rest })
      assert.same({ 2, 1 }, { saved.epoch, saved.batch })
      assert.same(support.sequence(100), helpers.sorted { (run_ranks(base, 2, 9, saved)) })
    end)
  end

  it("evens the ranks out with samples of the rest", function()
    local _, _, saved = run_ranks({ size = 11 }, 2, 2, nil, 1)
    local _, batches = run_ranks({ size = 11 }, 3, 2, saved)
    assert.same({ { { 5, 8 }, { 11 } }, { { 6, 9 }, { 5 } }, { { 7, 10 }, { 6 } } }, batches)
  end)

  it("repeats no draws, and is as any other loader when nothing has changed", function()
    local loader = helpers.loader {}
    local first = loader:epoch()().draw:totable()
    local saved = loader:state()
    assert.same(
      { helpers.epoch { resume = saved } },
      { helpers.epoch { resume = saved, elastic = true } }
    )
    local batches, draws = helpers.epoch { resume = saved, elastic = true, batch_size = 5 }
    assert.same({ { 5, 6, 7, 8, 9 }, { 10 } }, batches)
    assert.are_not.same(first, { unpack(draws[1], 1, 4) })
  end)

  it("takes a state of version 1, and still refuses another size", function()
    local fixture = require "spec.fixtures.loader-state-v1"
    local base = { size = 21, seed = 2024, shuffle = true }
    local rest = run_ranks(base, 1, 2, fixture.state)
    assert.same({ 13, fixture.indices[1][1] }, { #rest, rest[2] })
    base.size = 22
    assert.matches("size = 21", support.error_of(run_ranks, base, 1, 2, fixture.state))
  end)
end)
