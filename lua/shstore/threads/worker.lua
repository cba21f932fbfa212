--- What runs in the processes of `threads.Threads` and `threads.Thread`.
local bit = require "bit"
local policy = require "shstore.serializer.policy"
local pool_worker = require "shstore.pool.worker"
local serialization = require "shstore.threads.serialization"

local worker = {}

--- A pool's counters are an int32 storage. The first counts finished jobs, which puts them in
--- order. Each queue then has one, of the results that the caller has taken.
local FINISHED = 1
worker.FIRST_QUEUE = 2

---@class shstore.ThreadsSetup
---@field has_compat boolean
---@field serializer string
---@field counters shstore.Storage
---@field inits string[] encoded, since one may load the classes that the next one's upvalues need

local id, counters, codec, init_outcome

--- Makes this process look like a new thread of Torch7's.
---@param has_compat boolean
---@param thread_id? integer
local function prepare(has_compat, thread_id)
  rawset(_G, "__threadid", thread_id)
  if has_compat then
    require "shstore.compat"
  end
  if package.loaded["shstore.torch"] then
    require("torch").setnumthreads(1)
    require("torch").seed()
  end
end

local OWN_FRAME = "\n\t" .. debug.getinfo(1, "S").short_src:gsub("%p", "%%%0") .. ":[^\n]*"

--- The message handler. Its traceback has only the frames of the user's code.
---@param problem any
---@return string
local function with_traceback(problem)
  local traceback = pool_worker.on_error(problem).traceback
  traceback = traceback:gsub(OWN_FRAME, ""):gsub("\n\t%[C%]: in function 'xpcall'$", "")
  return tostring(problem) .. "\n" .. traceback
end

local function run_init(message)
  return codec.wrap(codec.unwrap(serialization.decode(message))(id))
end

local function pack(...)
  return { n = select("#", ...), ... }
end

--- The pool's `init`. A failure is raised as a table, which reaches the caller with nothing added.
---@param thread_id integer
---@param setup shstore.ThreadsSetup
function worker.begin(thread_id, setup)
  prepare(setup.has_compat, thread_id)
  id, counters, codec = thread_id, setup.counters, serialization.find(setup.serializer)
  local outcome = pack(true, codec.wrap())
  for _, message in ipairs(setup.inits) do
    outcome = pack(xpcall(run_init, with_traceback, message))
    if not outcome[1] then
      error { id = id, text = outcome[2] }
    end
  end
  init_outcome = { place = counters:atomic_add(FINISHED, 1), values = outcome }
end

--- Gives what every job gives: its place in finishing order, the worker's id, whether it returned,
--- and then its results or its error.
local function answer(place, ...)
  return policy.attach(codec.policy, place), id, ...
end

--- The job that fetches the results of the last init function.
---@return any ...
function worker.report_init()
  local outcome = init_outcome
  init_outcome = nil
  return answer(outcome.place, unpack(outcome.values, 1, outcome.values.n))
end

local function await_turn(queue, turn)
  local taken = counters:atomic_load(queue)
  while bit.tobit(taken - turn) < 0 do
    counters:wait(queue, taken)
    taken = counters:atomic_load(queue)
  end
end

local function finish(...)
  return answer(counters:atomic_add(FINISHED, 1), ...)
end

--- Runs a job once the caller has taken `turn` results of its queue.
---@param queue integer the index of its counter
---@param turn integer
---@param ... any the job and its arguments, wrapped
---@return any ...
function worker.run(queue, turn, ...)
  await_turn(queue, turn)
  return finish(xpcall(codec.call, with_traceback, ...))
end

--- The one job of a `threads.Thread`.
---@param has_compat boolean
---@param code string
function worker.run_source(has_compat, code)
  prepare(has_compat, nil)
  local chunk, problem = loadstring(code)
  local returned = false
  if chunk then
    returned, problem = xpcall(chunk, with_traceback)
  end
  if not returned then
    io.stderr:write("FATAL THREAD PANIC: ", problem, "\n")
  end
end

return worker
