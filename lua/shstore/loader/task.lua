--- One batch on its way. The caller makes its memory, so what a worker had filled in before it died
--- is still there, with a mark for each sample that says how far it got.
local futures = require "shstore.pool.future"
local native = require "shstore.native.loader"
local storage = require "shstore.storage"
local work = require "shstore.loader.work"

local tasks = {}

local UNZEROED = { zero = false }
-- A worker that dies outside any sample is nobody's fault, unless it keeps happening.
local MOST_BLAMELESS_DEATHS = 2

---@class shstore.Task
---@field settings shstore.LoaderSettings
---@field pool shstore.Pool
---@field epoch integer
---@field number integer
---@field offset integer its plan's
---@field indices shstore.Storage
---@field parcel? shstore.Parcel a stream's items
---@field marks shstore.Storage one for each sample, or one in all for a `batch` function
---@field storages shstore.Storage[] one for each fixed field
---@field future? shstore.Future none once the batch is made
---@field messages? table<integer, string> by mark, for those that failed
---@field results? table by mark, or with fields, the other ones by name
---@field members? shstore.Members the storages in `results`
---@field checks_results boolean whether the worker is to find the result that cannot be sent
---@field blameless_deaths integer
local Task = {}
Task.__index = Task

function Task:submit()
  -- stylua: ignore
  self.future = self.pool:submit(work.run, self.epoch, self.number, self.offset,
    self.checks_results, self.parcel, self.indices, self.marks, unpack(self.storages))
end

--- Makes the batch's memory and queues its job.
---@param run shstore.Epoch
---@param number integer
---@return shstore.Task
function tasks.start(run, number)
  local settings, indices, parcel = run.loader.settings, run.plan:batch(number)
  local count, storages = #indices, {}
  for i = 1, settings.fields and #settings.fields.fixed or 0 do
    local field = settings.fields.fixed[i]
    field.shape[1] = count
    storages[i] = storage.new(field.type, field.shape, UNZEROED)
  end
  local task = setmetatable({
    settings = settings,
    pool = run.loader.pool,
    epoch = run.number,
    number = number,
    offset = run.plan.offset,
    indices = indices,
    parcel = parcel,
    marks = storage.new("uint8", settings.sample and count or 1),
    storages = storages,
    checks_results = false,
    blameless_deaths = 0,
  }, Task)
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
  local marks, fields = self.marks, self.settings.fields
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
    if self.settings.on_error == "raise" or self.settings.batch then
      return
    end
  elseif self.blameless_deaths == MOST_BLAMELESS_DEATHS then
    futures.raise(future)
  else
    self.blameless_deaths = self.blameless_deaths + 1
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
  for _, field in ipairs(self.storages) do
    field:release()
  end
end

return tasks
