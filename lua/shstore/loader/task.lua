--- One batch on its way. The caller makes its memory, so what a worker had filled in before it died
--- is still there, with a mark for each sample that says how far it got.
local futures = require "shstore.pool.future"
local native = require "shstore.native.loader"
local new_table = require "table.new"
local storage = require "shstore.storage"
local work = require "shstore.loader.work"

local tasks = {}

local NONE, TASK_KEYS, UNZEROED = {}, 8, { zero = false }
-- When a worker dies outside any sample, the job is queued again, up to this many times.
local MOST_BLAMELESS_DEATHS = 2

--- The optional fields are set only after a failure, which keeps the usual task cheap to make.
---@class shstore.Task
---@field run shstore.Epoch
---@field number integer
---@field indices shstore.Storage
---@field marks shstore.Storage one for each sample, or one in all for a `batch` function
---@field [integer] shstore.Storage one for each fixed field, and then any that its delivery makes
---@field payload? shstore.Payload a stream's items
---@field future? shstore.Future none once the batch is made
---@field messages? table<integer, string> by mark, for those that failed
---@field results? table by mark, or with fields, the other ones by name
---@field members? shstore.Members the storages in `results`
---@field checks_results? boolean whether the worker is to find the result that cannot be sent
---@field blameless_deaths? integer
local Task = {}
Task.__index = Task

function Task:submit()
  local run = self.run
  -- stylua: ignore
  self.future = run.loader.pool:submit(work.run, run.number, self.number, run.plan.offset,
    self.checks_results or false, self.payload, self.indices, self.marks, unpack(self))
end

--- Makes the batch's memory and queues its job.
---@param run shstore.Epoch
---@param number integer
---@return shstore.Task
function tasks.start(run, number)
  local settings, indices, payload = run.settings, run.plan:batch(number)
  local count, fixed = #indices, settings.fields and settings.fields.fixed or NONE
  local task = setmetatable(new_table(#fixed, TASK_KEYS), Task)
  task.run, task.number, task.indices, task.payload = run, number, indices, payload
  task.marks = storage.new("uint8", settings.sample and count or 1)
  for i = 1, #fixed do
    fixed[i].shape[1] = count
    task[i] = storage.new(fixed[i].type, fixed[i].shape, UNZEROED)
  end
  if count > 0 then
    task:submit()
  end
  return task
end

--- Whether its job has ended, as of the last time that the pool's results were collected.
---@return boolean
function Task:has_ended()
  return not self.future or self.future.state ~= "pending"
end

---@param row integer
---@param message string
function Task:blame(row, message)
  self.messages = self.messages or {}
  self.messages[row], self.marks[row] = message, native.SKIPPED
end

--- Queues what was lost with a job: the messages of the samples that raised, and any results.
function Task:resubmit()
  local marks, fields = self.marks, self.run.settings.fields
  local has_results = not fields or #fields.returned > 0
  for row = 1, #marks do
    if marks[row] == native.FAILED or marks[row] == native.DONE and has_results then
      marks[row] = native.WAITING
    end
  end
  self:submit()
end

---@param future shstore.Future that ended without results
function Task:recover(future)
  local problem, row = futures.failure(future), work.running_row(self.marks)
  if future.state == "error" then
    if self.checks_results or not tostring(problem):find "^[^\n]*cannot send" then
      futures.raise(future)
    end
    self.checks_results = true
  elseif row and (future.worker or 0) > 0 then
    self:blame(row, problem)
    if self.run.settings.on_error == "raise" or self.run.settings.batch then
      return
    end
  elseif self.blameless_deaths == MOST_BLAMELESS_DEATHS then
    futures.raise(future)
  else
    self.blameless_deaths = (self.blameless_deaths or 0) + 1
  end
  self:resubmit()
end

--- Takes in the job that has ended. Returns whether the batch is made; if not, it is queued again.
---@return boolean
function Task:settle()
  local future = self.future
  self.future = nil
  if future and future.state == "done" then
    local messages = future[1]
    self.members, self.results = future.members, future[2]
    if messages then
      for row, message in pairs(messages) do
        self:blame(row, message)
      end
    end
  elseif future then
    self:recover(future)
  end
  return self.future == nil
end

--- Has the job stop before its next sample, and lets go of the memory.
function Task:abandon()
  self.marks:fill(native.SKIPPED):release()
  self.indices:release()
  for _, field in ipairs(self) do
    field:release()
  end
end

return tasks
