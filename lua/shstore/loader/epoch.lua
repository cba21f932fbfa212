--- One pass over the data: keeping `prefetch` batches under way, and handing them out.
---
--- Ctrl-C can raise between any two instructions. So a task is out of the window whenever it is
--- being changed, one that is missing is made anew, and a delivery is a single write.
local check = require "shstore.check"
local delivery = require "shstore.loader.delivery"
local native = require "shstore.native.loader"
local plans = require "shstore.loader.plan"
local progress = require "shstore.loader.progress"
local tasks = require "shstore.loader.task"

local epochs = {}

--- How far a loader has got. It is replaced, never changed.
---@class shstore.Place
---@field epoch integer
---@field done integer batches of that epoch
---@field last? integer the number of the latest of them
---@field run? shstore.Epoch none until the epoch has been asked for
---@field samples integer in all epochs, as are the next two
---@field skipped integer
---@field wait_seconds number

---@class shstore.Epoch
---@field loader shstore.LoaderCore
---@field number integer
---@field plan shstore.Plan
---@field window table<integer, shstore.Task|false> the batches let in and not delivered, by number
---@field admitted integer the last batch that was let in
---@field bar? shstore.Bar
---@field is_over? boolean whether its loop has run to the end
---@field is_abandoned? boolean
local Epoch = {}
Epoch.__index = Epoch

---@param loader shstore.LoaderCore
---@param number integer
---@param done integer batches that an earlier run delivered
---@return shstore.Place
function epochs.begin(loader, number, done)
  local plan, before = plans.new(loader.settings, number), loader.place
  done = math.min(done, plan.batches)
  local run = { loader = loader, number = number, plan = plan, window = {}, admitted = done }
  local place = {
    epoch = number,
    done = done,
    run = setmetatable(run, Epoch),
    samples = before.samples,
    skipped = before.skipped,
    wait_seconds = before.wait_seconds,
  }
  run.bar = loader.settings.progress and progress.new(place, plan.batches) or nil
  return place
end

---@param number integer
---@return shstore.Task
function Epoch:task(number)
  local task, loader = self.window[number], self.loader
  if not task then
    task = tasks.start(loader.settings, loader.pool, self.number, number, self.plan:indices(number))
    self.window[number] = task
  end
  return task
end

--- Lets in the batch that is wanted now, and `prefetch` more.
---@param done integer
function Epoch:top_up(done)
  local last = math.min(done + 1 + self.loader.settings.prefetch, self.plan.batches)
  for number = self.admitted + 1, last do
    self.window[number] = false
    self.admitted = number
    self:task(number)
  end
end

--- The earliest batch whose job has ended.
---@return shstore.Task?
function Epoch:find_ended()
  local earliest
  for number in pairs(self.window) do
    local task = self:task(number)
    if task:has_ended() and not (earliest and earliest.number < number) then
      earliest = task
    end
  end
  return earliest
end

---@param done integer
---@return shstore.Task
function Epoch:await_job(done)
  if self.loader.settings.ordered then
    local task = self:task(done + 1)
    if not task:has_ended() then
      task.future:wait()
    end
    return task
  end
  local task = self:find_ended()
  while not task do
    self.loader.pool:poll(math.huge)
    task = self:find_ended()
  end
  return task
end

--- Waits for a batch to be made, and takes it out of the window.
---@param done integer
---@return shstore.Task
function Epoch:take(done)
  while true do
    local task = self:await_job(done)
    self.window[task.number] = false
    if task:settle() then
      return task
    end
    self.window[task.number] = task
  end
end

--- Delivers one batch, which may have been emptied.
---@param place shstore.Place
---@return any batch
---@return shstore.Storage indices
function Epoch:step(place)
  local started = native.now()
  if place.last then
    self.window[place.last] = nil
  end
  self:top_up(place.done)
  local task = self:take(place.done)
  local batch, indices, skipped = delivery.assemble(task)
  self:check_current() -- `on_error` may have used the loader
  local after = {
    epoch = place.epoch,
    done = place.done + 1,
    last = task.number,
    run = self,
    samples = place.samples + #indices,
    skipped = place.skipped + skipped,
    wait_seconds = place.wait_seconds + (native.now() - started),
  }
  if self.bar then
    self.bar:update(after)
  end
  self.loader.place = after
  return batch, indices
end

function Epoch:check_current()
  if self.loader.is_closed then
    check.raise "the loader is closed"
  elseif self.is_abandoned then
    check.raise(
      "epoch %d was ended by a later call of epoch(): a loader runs one at a time",
      self.number
    )
  end
end

--- The iterator.
---@return any batch
---@return shstore.Storage? indices
function Epoch:next()
  local loader = self.loader
  while not self.is_over do
    self:check_current()
    if loader.place.done == self.plan.batches then
      self.is_over = true
      self:abandon()
    else
      local batch, indices = self:step(loader.place)
      if #indices > 0 or loader.settings.shard then
        return batch, indices
      end
    end
  end
  return nil
end

-- Ctrl-C raises through a hook, which compiled code never calls.
jit.off(Epoch.next)

--- Drops the batches under way, whose jobs the loader remembers until they end. Repeatable.
function Epoch:abandon()
  self.is_abandoned = true
  for number, task in pairs(self.window) do
    self.window[number] = nil
    if task and not task:has_ended() then
      self.loader.stragglers[task.future] = true
    end
    if task then
      task:abandon()
    end
  end
  self.plan:release()
  if self.bar then
    self.bar:close()
  end
end

return epochs
