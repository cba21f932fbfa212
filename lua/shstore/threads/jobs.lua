--- Torch7's bounded queues of jobs and results, on top of a pool whose queues have no bound.
---
--- In Torch7, N jobs can wait in a queue and N results for the caller, and then workers block, each
--- with one more result. Here a job instead waits before it starts, until few enough results are
--- ahead of it. So the same jobs have run at any moment, and no count depends on a worker that may
--- die.
---
--- An error such as Ctrl-C's can arrive anywhere. So adding or taking a job first notes it as
--- unsettled, and then `settle`, which can be repeated, does the counting.
local bit = require "bit"
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local guard = require "shstore.native.guard"
local policy = require "shstore.serializer.policy"
local queue_job = require("shstore.pool.jobs").queue
local worker = require "shstore.threads.worker"

---@class shstore.JobQueue
---@field worker integer its worker's id, or 0 for the queue that all serve
---@field counter integer where the workers see `taken`
---@field lead integer how many jobs may have started and not been taken
---@field added integer
---@field taken integer
---@field recent (shstore.ThreadsJob|false)[] a ring of the last N jobs

--- Its values are those of `worker.run`.
---@class shstore.ThreadsJob: shstore.Future
---@field queue shstore.JobQueue
---@field nth_added integer in its queue
---@field nth_taken? integer
---@field done? function

---@class shstore.Jobs
---@field pool shstore.Pool
---@field counters shstore.Storage
---@field codec shstore.Serialization
---@field size integer N
---@field queues table<integer, shstore.JobQueue> by worker id, and 0
---@field owed table<shstore.ThreadsJob, true> the jobs that were added and not yet taken
---@field finished shstore.ThreadsJob[] some of those, the first to finish last
---@field unsettled shstore.ThreadsJob|false
local Jobs = {}
Jobs.__index = Jobs

--- A job that the pool itself failed has no place in the finishing order, and sorts last.
local function finished_after(job, other)
  return other.state == "done" and (job.state ~= "done" or bit.tobit(job[1] - other[1]) > 0)
end

---@param pool shstore.Pool
---@param counters shstore.Storage
---@param codec shstore.Serialization
---@return shstore.Jobs
function Jobs.new(pool, counters, codec)
  local size, queues = #pool, {}
  for id = 0, size do
    queues[id] = {
      worker = id,
      counter = worker.FIRST_QUEUE + id,
      lead = size + (id == 0 and size or 1),
      added = 0,
      taken = 0,
      recent = {},
    }
  end
  return setmetatable({
    pool = pool,
    counters = counters,
    codec = codec,
    size = size,
    queues = queues,
    owed = {},
    finished = {},
    unsettled = false,
  }, Jobs)
end

---@param self shstore.Jobs
local function settle(self)
  local job = self.unsettled
  if not job then
    return
  end
  local queue, slot = job.queue, (job.nth_added - 1) % self.size + 1
  if job.nth_taken then
    queue.recent[slot] = queue.recent[slot] ~= job and queue.recent[slot] or false
    queue.taken, self.owed[job] = job.nth_taken, nil
    if self.finished[#self.finished] == job then
      self.finished[#self.finished] = nil
    end
    self.counters:atomic_store(queue.counter, bit.tobit(queue.taken))
    if queue.added - queue.taken >= queue.lead then
      self.counters:notify(queue.counter)
    end
  elseif job.job ~= false then
    queue.recent[slot], queue.added, self.owed[job] = job, job.nth_added, true
  end
  self.unsettled = false
end

--- Whether any job has been added and not yet taken.
---@return boolean
function Jobs:owes_any()
  settle(self)
  return next(self.owed) ~= nil
end

--- Whether fewer than N jobs wait. They start in order, so it is enough to ask the Nth latest.
---@param id integer
---@return boolean
function Jobs:has_room(id)
  settle(self)
  local queue = self.queues[id]
  if queue.added - queue.taken >= queue.lead + self.size then
    return false
  end
  local job = queue.recent[queue.added % self.size + 1]
  return not (job and futures.is_waiting(job))
end

--- How many values of our own come before the user's, in a job and in its results.
local OWN_VALUES = 3

--- Makes the path to an unsendable value count only the user's values.
---@param problem string
---@return string
local function renumber(problem)
  local function replace(word, position)
    position = tonumber(position) - OWN_VALUES
    return "cannot send: " .. (position == 0 and "job" or word .. " " .. position)
  end
  return (problem:gsub("cannot send: (%a+) (%d+)", replace, 1))
end

---@param id integer
---@param done? function
---@param fn function a job of the module `worker`
---@param ... any
function Jobs:enqueue(id, done, fn, ...)
  local view, queue = getmetatable(self.pool), self.queues[id]
  local job = futures.new(view.pool) --[[@as shstore.ThreadsJob]]
  job.queue, job.nth_added, job.done = queue, queue.added + 1, done
  self.unsettled = job
  local queued, problem =
    guard.try(queue_job, view, job, id, nil, policy.attach(self.codec.policy, fn), ...)
  settle(self)
  if not queued then
    error(renumber(problem), 0)
  end
end

---@param id integer
---@param done? function
---@param ... any a function and its arguments
function Jobs:add(id, done, ...)
  local queue = self.queues[id]
  local turn = bit.tobit(queue.added + 1 - queue.lead)
  self:enqueue(id, done, worker.run, queue.counter, turn, self.codec.wrap(...))
end

--- Lists the jobs that the pool has collected, and gives their number.
---@return integer
function Jobs:list_finished()
  local finished = {}
  for job in next, self.owed do
    if job.state ~= "pending" then
      finished[#finished + 1] = job
    end
  end
  if finished[2] then
    table.sort(finished, finished_after)
  end
  self.finished = finished
  return #finished
end

--- Waits for the job that finished first, and lets another start.
---@return shstore.ThreadsJob
function Jobs:take()
  if not self:owes_any() then
    check.raise "no job is under way, so dojob would wait for ever"
  end
  while self.finished[1] == nil and self:list_finished() == 0 do
    self.pool:poll(math.huge)
  end
  local job = self.finished[#self.finished]
  job.nth_taken = job.queue.taken + 1
  self.unsettled = job
  settle(self)
  return job
end

--- The worker that ran a job, and why it failed if it did.
---@param job shstore.ThreadsJob
---@return integer id
---@return string? problem
function Jobs.outcome_of(job)
  if job.state == "done" then
    return job[2], not job[3] and job[4] or nil
  end
  -- A table comes from the init functions of a replacement.
  return job.worker or 0, type(job[1]) == "table" and job[1].text or renumber(job[1])
end

---@param job shstore.ThreadsJob one that did not fail
function Jobs:call_back(job)
  return job.done(self.codec.unwrap(unpack(job, OWN_VALUES + 1, job.count)))
end

return Jobs
