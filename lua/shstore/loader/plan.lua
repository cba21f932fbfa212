--- Which samples make up each batch of one epoch on one rank: the sampler's choice, then shuffled,
--- then sharded. The three work on units, which are samples, or batches if the sampler gave those.
local check = require "shstore.check"
local native = require "shstore.native.loader"
local sampler = require "shstore.loader.sampler"
local shard = require "shstore.loader.shard"
local storage = require "shstore.storage"
local seeds = require "shstore.loader.seeds"

local plans = {}

local PRIVATE, UNZEROED = { shared = false }, { zero = false }
-- Resuming far into a long epoch draws its shuffle in steps, between which Ctrl-C is seen.
local DRAWS_PER_STEP = 2 ^ 20
-- A shuffle that fits the CPU's cache is drawn at once, before batches push it out again.
local MOST_DRAWN_AT_ONCE = 2 ^ 18

---@class shstore.Plan
---@field settings shstore.LoaderSettings
---@field batches integer
---@field done integer batches that an earlier run delivered
---@field offset integer units that were given out before an elastic resume
---@field order? integer the digest of what the sampler chose
---@field samples? integer on this rank, unless the sampler gave batches
---@field units integer on all ranks together
---@field chosen? shstore.Storage the sampler's indices
---@field starts? integer[] where each of the sampler's batches begins
---@field slots? shstore.Storage the shuffled units
---@field picked? shstore.Storage room for the number of one of the sampler's batches
---@field shuffle? userdata
---@field drawn integer how many of `slots` are final
local Plan = {}
Plan.__index = Plan

---@param epoch integer
function Plan:run_sampler(epoch)
  local settings = self.settings
  local result = seeds.run_sampler(settings.sampler, settings.seed, epoch)
  self.chosen, self.starts = sampler.read(result, settings.size)
  self.units = self.starts and #self.starts - 1 or #self.chosen
  self.order = native.digest(self.chosen)
  if self.starts then
    self.order = (self.order + native.digest(storage.from("int64", self.starts, PRIVATE))) % 1e14
  end
end

--- Ranks take units in turn, so together they have always been given a prefix of the order. After
--- resuming with another `world` or `batch_size`, the rest is shared out as if it were a whole
--- epoch.
---@param from shstore.Resumption
---@param epoch integer
function Plan:resume(from, epoch)
  local settings = self.settings
  if from.order and from.order ~= self.order then
    check.raise("resume was saved when the sampler chose other samples for epoch %d", epoch)
  end
  local was, is = from.batch_size, settings.batch_size
  if self.starts then
    was, is = 1, 1
  end
  self.offset, self.done = from.offset, from.done
  if from.world ~= settings.world or was ~= is then
    self.offset, self.done = from.offset + from.done * from.world * was, 0
  end
  self.offset = math.min(self.offset, self.units)
end

--- Runs the sampler, if there is one.
---@param settings shstore.LoaderSettings
---@param epoch integer
---@param from? shstore.Resumption
---@return shstore.Plan
function plans.new(settings, epoch, from)
  local plan = { settings = settings, units = settings.size, done = 0, offset = 0, drawn = 0 }
  setmetatable(plan, Plan)
  if settings.sampler then
    plan:run_sampler(epoch)
  end
  if from then
    plan:resume(from, epoch)
  end
  local share = shard.share(settings, plan.units - plan.offset)
  if plan.starts then
    plan.batches = share
  else
    plan.batches = (settings.drop_last and math.floor or math.ceil)(share / settings.batch_size)
    plan.samples = share
  end
  plan.done = math.min(plan.done, plan.batches)
  plan.shuffle = settings.shuffle and native.shuffle(settings.seed, seeds.SHUFFLE, epoch) or nil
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

--- Fills `to` with the numbers of this rank's units that come after its first `skipped`.
---@param to shstore.Storage
---@param skipped integer
---@return shstore.Storage to
function Plan:pick(to, skipped)
  local offset, world = self.offset, self.settings.world
  local left, first = self.units - offset, skipped * world + self.settings.rank
  if self.shuffle and self.drawn < self.units then
    self:draw(offset + math.min(first + (#to - 1) * world + 1, left))
  end
  return (native.pick(to, self.slots, offset, left, first, world))
end

---@param number integer
---@return shstore.Storage
function Plan:listed_batch(number)
  self.picked = self.picked or storage.new("int64", 1, PRIVATE)
  local unit = self:pick(self.picked, number - 1)[1]
  local first, count = self.starts[unit], self.starts[unit + 1] - self.starts[unit]
  return (native.pick(storage.new("int64", count, UNZEROED), self.chosen, first, count, 0, 1))
end

--- The indices of one batch, in a new shared storage.
---@param number integer
---@return shstore.Storage
function Plan:batch(number)
  if self.starts then
    return (self:listed_batch(number))
  end
  local skipped = (number - 1) * self.settings.batch_size
  local count = math.min(self.settings.batch_size, self.samples - skipped)
  local indices = self:pick(storage.new("int64", count, UNZEROED), skipped)
  return self.chosen and indices:gather(self.chosen, indices) or indices
end

--- Whether a batch can be started now.
---@param number integer
---@return boolean
function Plan:has(number)
  return number <= self.batches
end

--- Releases the plan's memory. Its counts can still be read.
function Plan:release()
  if self.chosen then
    self.chosen:release()
  end
  if self.slots then
    self.slots:release()
  end
end

return plans
