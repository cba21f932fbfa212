--- Which samples make up each batch of one epoch on one rank: the sampler's choice, then shuffled,
--- then sharded. The three work on units, which are samples, or batches if the sampler gave those.
local ffi = require "ffi"
local native = require "shstore.native.loader"
local sampler = require "shstore.loader.sampler"
local shard = require "shstore.loader.shard"
local storage = require "shstore.storage"
local streams = require "shstore.loader.streams"

local plans = {}

local PRIVATE, UNZEROED = { shared = false }, { zero = false }
-- Resuming far into a long epoch draws its shuffle in steps, between which Ctrl-C is seen.
local DRAWS_PER_STEP = 2 ^ 20
-- A shuffle that fits the CPU's cache is drawn at once, before batches push it out again.
local MOST_DRAWN_AT_ONCE = 2 ^ 18

---@class shstore.Plan
---@field settings shstore.LoaderSettings
---@field batches integer
---@field samples? integer on this rank, unless the sampler gave batches
---@field units integer on all ranks together
---@field chosen? shstore.Storage the sampler's indices
---@field starts? integer[] where each of the sampler's batches begins
---@field slots? shstore.Storage the shuffled units
---@field shuffle? userdata
---@field drawn integer how many of `slots` are final
local Plan = {}
Plan.__index = Plan

--- Runs the sampler, if there is one.
---@param settings shstore.LoaderSettings
---@param epoch integer
---@return shstore.Plan
function plans.new(settings, epoch)
  local plan = setmetatable({ settings = settings, units = settings.size, drawn = 0 }, Plan)
  if settings.sampler then
    local result = streams.run_sampler(settings.sampler, settings.seed, epoch)
    plan.chosen, plan.starts = sampler.read(result, settings.size)
    plan.units = plan.starts and #plan.starts - 1 or #plan.chosen
  end
  local share = shard.share(settings, plan.units)
  if plan.starts then
    plan.batches = share
  else
    plan.batches = (settings.drop_last and math.floor or math.ceil)(share / settings.batch_size)
    plan.samples = share
  end
  plan.shuffle = settings.shuffle and native.shuffle(settings.seed, streams.SHUFFLE, epoch) or nil
  return plan
end

---@param count integer
function Plan:draw(count)
  self.slots = self.slots
    or storage.new(self.units < 2 ^ 32 and "uint32" or "int64", self.units, PRIVATE)
  count = self.units <= MOST_DRAWN_AT_ONCE and self.units or count
  while self.drawn < count do
    self.drawn = native.draw(self.shuffle, self.slots, math.min(count, self.drawn + DRAWS_PER_STEP))
  end
end
jit.off(Plan.draw)

--- Writes the numbers of this rank's `count` units that come after its first `skipped`.
---@param to ffi.cdata*
---@param skipped integer
---@param count integer
function Plan:pick(to, skipped, count)
  local units, world = self.units, self.settings.world
  local first = skipped * world + self.settings.rank
  for i = 0, count - 1 do
    local place = first + i * world
    to[i] = place < units and place + 1 or place % units + 1
  end
  if self.shuffle then
    self:draw(math.min(first + (count - 1) * world + 1, units))
    local slots = self.slots:data()
    for i = 0, count - 1 do
      to[i] = slots[to[i] - 1]
    end
  end
end

---@param number integer
---@return shstore.Storage
function Plan:listed_batch(number)
  local picked = ffi.new "int64_t[1]"
  self:pick(picked, number - 1, 1)
  local unit = tonumber(picked[0])
  local first, count = self.starts[unit], self.starts[unit + 1] - self.starts[unit]
  local indices = storage.new("int64", count, UNZEROED)
  ffi.copy(indices:data(), self.chosen:data() + first, indices:nbytes())
  return indices
end

--- The indices of one batch, in a new shared storage.
---@param number integer
---@return shstore.Storage
function Plan:indices(number)
  if self.starts then
    return (self:listed_batch(number))
  end
  local skipped = (number - 1) * self.settings.batch_size
  local count = math.min(self.settings.batch_size, self.samples - skipped)
  local indices = storage.new("int64", count, UNZEROED)
  local to = indices:data()
  self:pick(to, skipped, count)
  if self.chosen then
    local chosen = self.chosen:data()
    for i = 0, count - 1 do
      to[i] = chosen[to[i] - 1]
    end
  end
  return indices
end

--- Lets go of its memory. Only its counts remain of use.
function Plan:release()
  if self.chosen then
    self.chosen:release()
  end
  if self.slots then
    self.slots:release()
  end
end

return plans
