--- One pass over the data: keeping `prefetch` batches under way, and handing them out. The window
--- has the tasks of those batches, by number.
---
--- Ctrl-C can raise between any two instructions. So a task is taken out of the window while it is
--- being changed, a task that is missing from the window is made again, and a delivery is a single
--- write.
local check = require "shstore.check"
local collect_seconds = require("shstore.native.storage").collect_seconds
local delivery = require "shstore.loader.delivery"
local native = require "shstore.native.loader"
local progress = require "shstore.loader.progress"
local scope = require "shstore.scope"
local tasks = require "shstore.loader.task"

local epochs = {}

-- The caller cannot wait for the reader and the workers at once. While both are behind, it waits
-- for the reader, whose items keep the workers busy, and polls the workers this often.
local GLANCE_SECONDS = 0.005

--- How far a loader has got. It is replaced, never changed.
---@class shstore.Place
---@field epoch integer
---@field done integer batches of that epoch
---@field last? integer the number of the latest of them
---@field run? shstore.Epoch none until the epoch has been asked for
---@field samples integer in all epochs, as are the rest
---@field skipped integer
---@field wait_seconds number
---@field collect_seconds number

---@class shstore.Epoch
---@field loader shstore.LoaderCore
---@field settings shstore.LoaderSettings
---@field number integer
---@field plan shstore.Plan|shstore.Feed
---@field feed? shstore.Feed the plan again, in a stream
---@field window table<integer, shstore.Task|false> the batches let in and not delivered, by number
---@field admitted integer the last batch that was let in
---@field bar? shstore.Bar
---@field is_stepping? boolean
---@field is_over? boolean whether its loop has run to the end
---@field is_abandoned? boolean
local Epoch = {}
Epoch.__index = Epoch

--- Gives the place at which a new run starts.
---@param loader shstore.LoaderCore
---@param number integer
---@param plan shstore.Plan|shstore.Feed
---@return shstore.Place
function epochs.begin(loader, number, plan)
  local before = loader.place
  local run = { loader = loader, number = number, plan = plan, window = {}, admitted = plan.done }
  run.settings, run.feed = loader.settings, loader.settings.stream and plan
  local place = {
    epoch = number,
    done = plan.done,
    run = setmetatable(run, Epoch),
    samples = before.samples,
    skipped = before.skipped,
    wait_seconds = before.wait_seconds,
    collect_seconds = before.collect_seconds,
  }
  run.bar = loader.settings.progress and progress.new(place, plan.batches) or nil
  return place
end

function Epoch:check_current()
  if self.loader.is_closed then
    check.raise "the loader is closed"
  elseif self.is_abandoned or self.loader.place.run ~= self then
    check.raise(
      "epoch %d was ended by a later call of epoch(): a loader runs one at a time",
      self.number
    )
  end
end

---@param number integer
---@return shstore.Task
function Epoch:task(number)
  local task = self.window[number]
  if not task then
    task = tasks.start(self, number)
    self.window[number] = task
  end
  return task
end

--- Starts the batch that is wanted now, and `prefetch` more. Returns true if it ran out of batches
--- first.
---@param done integer
---@return boolean
function Epoch:top_up(done)
  for number = self.admitted + 1, done + 1 + self.settings.prefetch do
    if not self.plan:has(number) then
      return true
    end
    self.window[number] = false
    self.admitted = number
    self:task(number)
  end
  return false
end

--- The earliest batch that may come next and whose job has ended.
---@param done integer
---@return shstore.Task?
function Epoch:find_ended(done)
  if self.settings.ordered then
    local task = self.admitted > done and self:task(done + 1)
    return task and task:has_ended() and task or nil
  end
  local earliest
  for number in pairs(self.window) do
    local task = self:task(number)
    if task:has_ended() and not (earliest and earliest.number < number) then
      earliest = task
    end
  end
  return earliest
end

--- Waits for a batch to be made, and takes it out of the window.
---@param done integer
---@return shstore.Task
function Epoch:take(done)
  local feed, pool = self.feed, self.loader.pool
  while true do
    self:check_current()
    local has_room, task = self:top_up(done), self:find_ended(done)
    if task then
      self.window[task.number] = false
      if task:settle() then
        return task
      end
      self.window[task.number] = task
    elseif feed and self.admitted == done then
      feed:await()
    elseif feed and has_room and feed:is_reading() then
      feed:wait(GLANCE_SECONDS)
      pool:poll()
    else
      pool:poll(math.huge)
    end
  end
end

--- Lets go of what the latest batch needed.
---@param place shstore.Place
function Epoch:clear_after(place)
  local given = self.loader.given
  if given then
    delivery.take_back(given)
    self.loader.given = nil
  end
  if place.last then
    self.window[place.last] = nil
    if self.feed then
      self.feed:forget(place.last)
    end
  end
end

--- Whether to deliver a batch that has no samples left after skipping, so that ranks stay in step.
--- The empty batch that marks a stream's end is never delivered.
---@param task shstore.Task
---@return boolean
function Epoch:shows_empty(task)
  local keeps_step = self.settings.shard ~= nil or self.settings.batches ~= nil
  return keeps_step and (not task.payload or task.payload.count > 0)
end

--- Makes the next batch, and gives the places before and after it. Nothing at the epoch's end.
---@return shstore.Place? before
---@return shstore.Place? after
---@return shstore.Task? task
---@return any batch
---@return shstore.Storage|integer[]|nil indices
function Epoch:step()
  self:check_current()
  local place, started, collected = self.loader.place, native.now(), collect_seconds()
  self:clear_after(place)
  if place.done == self.plan.batches then
    return nil
  end
  local task = self:take(place.done)
  if self.feed then
    delivery.report_cuts(task, self.feed:cuts_in(task.number))
  end
  local batch, indices, skipped = delivery.assemble(task)
  self:check_current() -- `on_error` may have used the loader
  self.loader.given = self.settings.scoped and task or nil
  local after = {
    epoch = place.epoch,
    done = place.done + 1,
    last = task.number,
    run = self,
    samples = place.samples + #indices,
    skipped = place.skipped + skipped,
    wait_seconds = place.wait_seconds + (native.now() - started),
    collect_seconds = place.collect_seconds + (collect_seconds() - collected),
  }
  if self.bar then
    self.bar:update(after)
  end
  return place, after, task, batch, indices
end

---@param ... any
---@return any ...
function Epoch:end_step(...)
  self.is_stepping = false
  return ...
end

--- Runs outside the caller's scope, since batches that are made ahead must outlive it.
---@return boolean ok
---@return any ... what `step` gave or raised
function Epoch:try_step()
  self.is_stepping = true
  if scope.is_open() then
    return self:end_step(pcall(scope.outside, self.step, self))
  end
  return self:end_step(pcall(self.step, self))
end

--- As `step`, but it refuses to run inside itself, as from a finalizer. The second `pcall` is for
--- an error that comes just outside the first.
---@return shstore.Place?, shstore.Place?, shstore.Task, any, any
function Epoch:step_alone()
  if self.is_stepping then
    check.raise "the epoch's iterator was called while it was making a batch"
  end
  local undisturbed, ok, before, after, task, batch, indices = pcall(self.try_step, self)
  if not undisturbed then
    self.is_stepping = false
    error(ok, 0)
  elseif not ok then
    if self.is_abandoned then -- perhaps under the step, which then tripped over what was released
      self:abandon()
      self:check_current()
    end
    error(before, 0)
  end
  return before, after, task, batch, indices
end

--- The iterator.
---@return any batch
---@return shstore.Storage|integer[]|nil indices
function Epoch:next()
  while not self.is_over do
    local before, after, task, batch, indices = self:step_alone()
    if not (before and after) then
      self.is_over = true
      self:abandon()
    elseif after.samples == before.samples and not self:shows_empty(task) then
      native.deliver(self.loader, before, after)
    else
      if scope.is_open() then
        delivery.hand_over(task)
      end
      return native.deliver(self.loader, before, after, batch, indices)
    end
  end
  return nil
end

-- Ctrl-C raises through a hook, which compiled code never calls.
jit.off(Epoch.next)
jit.off(Epoch.take)

--- Drops the batches under way, whose jobs the loader remembers until they end. Repeatable.
function Epoch:abandon()
  self.is_abandoned = true
  for number, task in pairs(self.window) do
    if task and not task:has_ended() then
      self.loader.stragglers[task.future] = true
    end
    if task and self.window[number] then
      self.window[number] = nil
      task:abandon()
    end
  end
  self.plan:release()
  if self.bar then
    self.bar:close()
  end
end

return epochs
