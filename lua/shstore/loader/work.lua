--- A worker's side of a loader: running the user's function over a batch that the caller made.
local native = require "shstore.native.loader"
local serializer = require "shstore.serializer"
local streams = require "shstore.loader.streams"
local worker = require "shstore.pool.worker"

local advance, restart_clock = native.advance, worker.restart_clock

local work = {}

-- The collector goes over the whole heap each time that it has doubled, which for a small one is
-- every few thousand views. So a worker's heap is made to look at least this large.
local BALLAST_BYTES = 3 * 2 ^ 20

--- What travels to each worker once.
---@class shstore.Recipe
---@field init? fun(id: integer)
---@field sample? function
---@field batch? function
---@field names? (string|integer)[] of the fields
---@field zero boolean
---@field seed number
---@field rank integer
---@field is_timed boolean
---@field is_inline boolean
---@field skips boolean whether to go on after an error
---@field ballast? userdata

---@class shstore.Job
---@field recipe shstore.Recipe
---@field epoch integer
---@field indices shstore.Storage
---@field marks shstore.Storage
---@field cursor userdata
---@field out? shstore.Out
---@field results? any[] by row, in a loader without fields
---@field checks_results boolean

--- The pool's `init`. The recipe is kept under this module, a key that no job will use.
---@param recipe shstore.Recipe
---@param id integer
function work.begin(recipe, id)
  worker.current[work] = recipe
  recipe.ballast = recipe.sample and not recipe.is_inline and native.blank(BALLAST_BYTES) or nil
  recipe.sample = recipe.sample and streams.seeded(recipe.sample)
  recipe.batch = recipe.batch and streams.seeded(recipe.batch)
  if recipe.init then
    recipe.init(id)
  end
end

--- Whether an error is Ctrl-C, which reaches the functions of a loader that has no workers.
---@param message any
---@return boolean
function work.is_interruption(message)
  return type(message) == "string" and message:match("^[^\n]*"):find "interrupted!$" ~= nil
end

---@param value any
local function check_sendable(value)
  serializer.discard(serializer.encode(value, { functions = true }))
end

---@param job shstore.Job
local function run_samples(job)
  local cursor, out, epoch, results = job.cursor, job.out, job.epoch, job.results
  local sample, is_timed = assert(job.recipe.sample), job.recipe.is_timed
  local indices = job.indices:data()
  local row = advance(cursor)
  while row > 0 do
    local result = sample(tonumber(indices[row - 1]), out, epoch)
    if results then
      if job.checks_results then
        check_sendable(result)
      end
      results[row] = result
    end
    if is_timed then
      restart_clock()
    end
    row = advance(cursor)
  end
end

---@param job shstore.Job
local function run_batch(job)
  if advance(job.cursor) == 0 then
    return
  end
  local result = job.recipe.batch(job.indices, job.out, job.epoch)
  if job.results then
    if result == nil then
      error(
        "batch returned nil, which would end the caller's loop: return a value, or use fields",
        0
      )
    elseif job.checks_results then
      check_sendable(result)
    end
    job.results[1] = result
  end
  advance(job.cursor)
end

--- A message has to be text, so a plain table is spelt out.
---@param value table
---@return string
local function spell_out(value)
  local parts = {}
  for key, item in next, value do
    parts[#parts + 1] = ("%s = %s"):format(tostring(key), tostring(item))
  end
  table.sort(parts)
  return "{ " .. table.concat(parts, ", ") .. " }"
end

---@param caught any from `worker.on_error`
---@return string
local function message_of(caught)
  local value = type(caught) == "table" and caught.value
  if type(value) == "table" and not rawget(debug.getmetatable(value) or {}, "__tostring") then
    caught.value = spell_out(value)
  end
  return worker.account(caught, false, false)
end

---@param marks shstore.Storage
---@return integer? row of the sample that has begun and not ended
function work.running_row(marks)
  for row = 1, #marks do
    if marks[row] == native.RUNNING then
      return row
    end
  end
  return nil
end

---@param job shstore.Job
---@return table<integer, string>? messages by row
local function run_to_end(job)
  local recipe, messages = job.recipe, nil
  repeat
    local ok, caught = xpcall(recipe.sample and run_samples or run_batch, worker.on_error, job)
    if not ok then
      local row, message = work.running_row(job.marks), message_of(caught)
      if not row or recipe.is_inline and work.is_interruption(message) then
        error(message:match "^[^\n]*", 0)
      end
      messages = messages or {}
      messages[row], job.marks[row] = message, native.FAILED
      if recipe.is_timed then
        restart_clock()
      end
    end
  until ok or not recipe.skips
  return messages
end

--- Each view is made once, and the cursor moves it from row to row.
---@param recipe shstore.Recipe
---@param storages shstore.Storage[]
---@return shstore.Storage[] views
---@return shstore.Out? out
local function make_views(recipe, storages)
  local views, out = {}, recipe.names and {}
  for i = 1, #storages do
    views[i] = recipe.sample and storages[i]:row(1) or storages[i]:slice()
    out[recipe.names[i]] = views[i]
  end
  return views, out
end

--- Lets go at once: the collector would keep the batch from being recycled.
---@param job shstore.Job
---@param storages shstore.Storage[]
---@param views shstore.Storage[]
local function release(job, storages, views)
  for i = 1, #storages do
    views[i]:release()
    storages[i]:release()
  end
  job.marks:release()
  if not job.results then
    job.indices:release()
  end
end

local REPLACED = "out.NAME was assigned to, which does not reach the batch: "
  .. "write out.NAME[1] = value, or out.NAME:copy(source)"

---@param job shstore.Job
---@param views shstore.Storage[]
local function check_out(job, views)
  for i = 1, #views do
    local name = job.recipe.names[i]
    if not rawequal(job.out[name], views[i]) then
      error(REPLACED:gsub("NAME", { NAME = name }), 0)
    end
  end
end

--- The job. It runs the samples whose marks say that they are waiting.
---@param epoch integer
---@param number integer of the batch
---@param checks_results boolean
---@param indices shstore.Storage
---@param marks shstore.Storage
---@param ... shstore.Storage the fields
---@return table<integer, string>? messages of the samples that raised, by row
---@return any[]? results
function work.run(epoch, number, checks_results, indices, marks, ...)
  local recipe, storages = worker.current[work], { ... }
  local views, out = make_views(recipe, storages)
  -- stylua: ignore
  local cursor = native.cursor(streams.generator, indices, marks, views, recipe.zero,
    recipe.seed, streams.SAMPLES, epoch, recipe.rank, number)
  ---@type shstore.Job
  local job = {
    recipe = recipe,
    epoch = epoch,
    indices = indices,
    marks = marks,
    cursor = cursor,
    out = out,
    results = not out and {} or nil,
    checks_results = checks_results,
  }
  local messages = run_to_end(job)
  release(job, storages, views)
  check_out(job, views)
  return messages, job.results
end

return work
