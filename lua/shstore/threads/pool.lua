--- `threads.Threads`: Torch7's pool.
local Jobs = require "shstore.threads.jobs"
local check = require "shstore.check"
local class = require "shstore.threads.class"
local current_pid = require("shstore.native.threads").pid
local guard = require "shstore.native.guard"
local policy = require "shstore.serializer.policy"
local processes = require "shstore.threads.processes"
local serialization = require "shstore.threads.serialization"
local serializer = require "shstore.native.serializer"
local shstore = require "shstore"
local worker = require "shstore.threads.worker"

local MAX_WORKERS = require("shstore.native.start").MAX_WORKERS

---@class shstore.Threads
---@field N integer
---@field package jobs? shstore.Jobs nil once it is terminated
---@field package is_specific boolean
---@field package errors boolean whether the last `dojob` raised
---@field package retainers userdata[] keep the init functions' storages, for replacements
---@field package finalizer userdata
local Threads = class "threads.Threads"

local serializer_name = "threads.serialize"

--- Gives or sets the serializer of the pools that are made from now on.
---@param name? string
---@return string?
function Threads.serialization(name)
  if name == nil then
    return serializer_name
  end
  serializer_name = check.type(name, "name", "string")
end

---@param self shstore.Threads
---@return shstore.Jobs
local function jobs_of(self)
  if getmetatable(self) ~= Threads then
    check.refuse(self, "self", "a pool of threads (call its methods with a colon)")
  elseif not self.jobs then
    check.raise "thread system is not running"
  end
  return self.jobs
end

---@param id integer
---@param stage "callback"|"endcallback"
---@param problem any
local function raise_from(id, stage, problem)
  check.raise("[thread %d %s] %s", id, stage, tostring(problem))
end

---@return boolean
function Threads:isrunning()
  return self.jobs ~= nil
end

--- Always false: errors are raised.
---@return boolean
function Threads:haserror()
  return false
end

--- Whether a callback is still owed.
---@return boolean
function Threads:hasjob()
  return jobs_of(self):owes_any()
end

--- The queue that `id` means in the present mode.
---@param self shstore.Threads
---@param id any
---@return integer
local function queue_for(self, id)
  if not self.is_specific then
    return 0
  elseif type(id) ~= "number" or not (id >= 1 and id <= self.N) or id % 1 ~= 0 then
    check.raise("thread index expected: in specific mode, give one from 1 to %d", self.N)
  end
  return id
end

--- Whether `addjob` would queue a job without running a callback first.
---@param id? integer in specific mode
---@return boolean
function Threads:acceptsjob(id)
  return jobs_of(self):has_room(queue_for(self, id))
end

--- Waits for one result, and runs its callback.
function Threads:dojob()
  local jobs = jobs_of(self)
  self.errors = false
  local job = jobs:take()
  local id, problem = Jobs.outcome_of(job)
  if problem then
    self.errors = true
    raise_from(id, "callback", problem)
  elseif job.done then
    local returned, traceback = xpcall(jobs.call_back, debug.traceback, jobs, job)
    if not returned then
      self.errors = true
      raise_from(id, "endcallback", traceback)
    end
  end
end

local function add(self, id, job, done, ...)
  if type(job) ~= "function" then
    check.raise("function callback expected, got %s", type(job))
  elseif done ~= nil and type(done) ~= "function" then
    check.raise("function (or nil) endcallback expected, got %s", type(done))
  end
  self.errors = false
  while not self:acceptsjob(id) do
    self:dojob()
  end
  self.jobs:add(queue_for(self, id), done, job, ...)
end

--- `addjob([id,] job [, done], ...)` queues `job(...)`, running callbacks while the queue is full.
---@param ... any
function Threads:addjob(...)
  jobs_of(self)
  if self.is_specific then
    queue_for(self, (...))
    add(self, ...)
  else
    add(self, nil, ...)
  end
end

--- Runs callbacks until none is owed.
function Threads:synchronize()
  if self:isrunning() then
    self.errors = false
  end
  while self:isrunning() and self:hasjob() do
    self:dojob()
  end
end

--- Gives the mode, or synchronizes and sets it. In specific mode, each job names its worker.
---@param flag? boolean
---@return boolean?
function Threads:specific(flag)
  jobs_of(self)
  if flag == nil then
    return self.is_specific
  elseif type(flag) ~= "boolean" then
    check.raise("boolean expected, got %s", type(flag))
  end
  self:synchronize()
  self.is_specific = flag
end

local function release_retainers(retainers)
  for _, retainer in ipairs(retainers) do
    serializer.release_retainer(retainer)
  end
end

---@param self shstore.Threads
---@param how "close"|"kill"
local function stop(self, how)
  local jobs = self.jobs
  if jobs then
    guard.finally(function()
      self.jobs = nil
      jobs.pool:kill()
      jobs.counters:release()
      release_retainers(self.retainers)
    end, jobs.pool[how], jobs.pool)
  end
end

--- Finishes the jobs and their callbacks, and ends the workers, except just after an error.
function Threads:terminate()
  if self:isrunning() and not self.errors then
    local finished, problem = pcall(self.synchronize, self)
    stop(self, finished and "close" or "kill")
    if not finished then
      error(problem, 0)
    end
  end
end

--- Userdata are finalized newest first, so this runs while the pool's own handle is still good.
---@param self shstore.Threads
---@return userdata
local function new_finalizer(self)
  local finalizer, owner = newproxy(true), current_pid()
  getmetatable(finalizer).__gc = function()
    if current_pid() == owner then
      -- An error here would surface in whatever code set off the collector.
      local finished, problem = pcall(self.terminate, self)
      if not finished then
        io.stderr:write("shstore: in a pool of threads that was collected: ", problem, "\n")
      end
    end
  end
  return finalizer
end

---@param codec shstore.Serialization
---@param ... any
---@return string[] messages
---@return userdata[] retainers
local function encode_inits(codec, ...)
  local messages, retainers = {}, {}
  for i = 1, select("#", ...) do
    local init, what = select(i, ...), "init function " .. i
    if init ~= nil then
      local wrapped = codec.wrap(check.type(init, what, "function"))
      local place = #messages + 1
      messages[place], retainers[place] =
        serializer.encode_retained(policy.attach(codec.policy, wrapped), what)
    end
  end
  return messages, retainers
end

---@param count integer
---@param setup shstore.ThreadsSetup
---@return shstore.Pool
local function start_pool(count, setup)
  ---@type boolean, any
  local started, pool = pcall(processes.start, count, function(id)
    worker.begin(id, setup)
  end)
  if started then
    return pool
  elseif type(pool) == "table" then
    raise_from(pool.id, "callback", pool.text)
  end
  error(pool, 0)
end

---@param self shstore.Threads
---@return any[][]
local function fetch_init_results(self)
  local jobs, results = jobs_of(self), {}
  local function keep(...)
    results[#results + 1] = { ... }
  end
  for id = 1, self.N do
    jobs:enqueue(id, keep, worker.report_init)
  end
  -- Only once all are in can they be put in the order in which the init functions finished.
  while jobs:list_finished() < self.N do
    jobs.pool:poll(math.huge)
  end
  local fetched, problem = pcall(self.synchronize, self)
  if not fetched then
    stop(self, "kill")
    error(problem, 0)
  end
  return results
end

--- Starts `count` workers, each of which calls every init function with its id.
---@param count integer
---@param ... function
---@return shstore.Threads pool
---@return any[][] results of the last function: a list for each worker, in finishing order
function Threads.new(count, ...)
  check.integer(count, "the number of threads", 1, MAX_WORKERS)
  local codec = serialization.find(serializer_name)
  local inits, retainers = encode_inits(codec, ...)
  local counters = shstore.new("int32", worker.FIRST_QUEUE + count):keep()
  local pool = start_pool(count, {
    has_compat = processes.has_compat(),
    serializer = serializer_name,
    counters = counters,
    inits = inits,
  })
  local self = setmetatable({
    N = count,
    jobs = Jobs.new(pool, counters, codec),
    is_specific = false,
    errors = false,
    retainers = retainers,
  }, Threads)
  self.finalizer = new_finalizer(self)
  return self, fetch_init_results(self)
end

return Threads
