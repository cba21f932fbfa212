--- Torch7's bounded queues of jobs and results, on a pool whose own have no bound.
---
--- There, N jobs can wait in a queue and N results for the caller, and then workers block, each
--- with one more result. Here a job waits before it starts, until few enough results are ahead of
--- it. So the same jobs have run at any moment, and no count depends on a worker that may die.
local bit = require "bit"
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local manner = require "shstore.serializer.manner"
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
---@field slot integer in `recent`
---@field done? function

---@class shstore.Jobs
---@field pool shstore.Pool
---@field counters shstore.Storage
---@field codec shstore.Serialization
---@field size integer N
---@field queues table<integer, shstore.JobQueue> by worker id, and 0
---@field finished shstore.ThreadsJob[] in finishing order
---@field owed integer jobs that were added and not yet taken
---@field on_done fun(job: shstore.ThreadsJob)
local Jobs = {}
Jobs.__index = Jobs

--- A job that the pool itself failed has no place, and goes last.
local function finished_before(job, other)
  return job.state == "done" and other.state == "done" and bit.tobit(job[1] - other[1]) < 0
end

local function insert_in_order(finished, job)
  local place = #finished + 1
  while place > 1 and finished_before(job, finished[place - 1]) do
    place = place - 1
  end
  table.insert(finished, place, job)
end

---@param pool shstore.Pool
---@param counters shstore.Storage
---@param codec shstore.Serialization
---@return shstore.Jobs
function Jobs.new(pool, counters, codec)
  local size, queues, finished = #pool, {}, {}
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
    finished = finished,
    owed = 0,
    on_done = function(job)
      insert_in_order(finished, job)
    end,
  }, Jobs)
end

--- Whether fewer than N jobs wait. They start in order, so it is enough to ask the Nth latest.
---@param id integer
---@return boolean
function Jobs:has_room(id)
  local queue = self.queues[id]
  if queue.added - queue.taken >= queue.lead + self.size then
    return false
  end
  local job = queue.recent[queue.added % self.size + 1]
  return not (job and futures.is_waiting(job))
end

--- The values that come before the user's, on the way out and on the way back.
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

local function submit(pool, id, ...)
  if id == 0 then
    return pool:submit(...)
  end
  return pool:submit_to(id, ...)
end

---@param id integer
---@param done? function
---@param ... any a job of the module `worker`, and its arguments
function Jobs:enqueue(id, done, ...)
  local queue = self.queues[id]
  local queued, job = pcall(manner.call, self.codec.manner, submit, self.pool, id, ...)
  if not queued then
    error(renumber(job), 0)
  end
  job.queue, job.slot, job.done = queue, queue.added % self.size + 1, done
  queue.recent[job.slot], queue.added, self.owed = job, queue.added + 1, self.owed + 1
  job:on_done(self.on_done)
end

---@param id integer
---@param done? function
---@param ... any a function and its arguments
function Jobs:add(id, done, ...)
  local queue = self.queues[id]
  local turn = bit.tobit(queue.added + 1 - queue.lead)
  self:enqueue(id, done, worker.run, queue.counter, turn, self.codec.wrap(...))
end

--- Waits for the job that finished first, and lets another start.
---@return shstore.ThreadsJob
function Jobs:take()
  if self.finished[1] == nil then
    self.pool:poll(math.huge)
  end
  local job = table.remove(self.finished, 1)
  if job == nil then
    check.raise "no job is under way, so dojob would wait for ever"
  end
  local queue = job.queue
  if queue.recent[job.slot] == job then
    queue.recent[job.slot] = false
  end
  queue.taken, self.owed = queue.taken + 1, self.owed - 1
  self.counters:atomic_add(queue.counter, 1)
  if queue.added - queue.taken >= queue.lead then
    self.counters:notify(queue.counter)
  end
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
