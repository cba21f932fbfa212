--- A worker's side of a loader: running the user's function over a batch that the caller made.
local errors = require "shstore.loader.errors"
local filling = require "shstore.loader.filling"
local guard = require "shstore.native.guard"
local native = require "shstore.native.loader"
local parcels = require "shstore.loader.parcel"
local scope = require "shstore.scope"
local seeds = require "shstore.loader.seeds"
local serializer = require "shstore.serializer"
local worker = require "shstore.pool.worker"

local advance, restart_clock = native.advance, worker.restart_clock
local close_scope, open_scope = scope.close, scope.open

local work = {}

-- The collector goes over the whole heap each time that it has doubled, which for a small one is
-- every few thousand views. So a worker's heap is made to look at least this large.
local BALLAST_BYTES = 3 * 2 ^ 20

--- What travels to each worker once.
---@class shstore.Recipe
---@field init? fun(id: integer)
---@field sample? function
---@field batch? function
---@field fields? shstore.Fields
---@field zero boolean
---@field scoped boolean
---@field seed number
---@field rank integer
---@field is_timed boolean
---@field is_inline boolean
---@field skips boolean whether to go on after an error
---@field ballast? userdata
---@field sent? shstore.Members what the last job made for its results

---@class shstore.Job
---@field recipe shstore.Recipe
---@field epoch integer
---@field indices shstore.Storage
---@field marks shstore.Storage
---@field cursor userdata
---@field item_of? fun(row: integer): any in a stream
---@field out? shstore.Out
---@field filling? shstore.Filling
---@field results? any[] by row, in a loader without fields
---@field checks_results boolean

--- The pool's `init`. The recipe is kept under this module, a key that no job will use.
---@param recipe shstore.Recipe
---@param id integer
function work.begin(recipe, id)
  worker.current[work] = recipe
  recipe.ballast = recipe.sample and not recipe.is_inline and native.blank(BALLAST_BYTES) or nil
  recipe.sample = recipe.sample and seeds.seeded(recipe.sample)
  recipe.batch = recipe.batch and seeds.seeded(recipe.batch)
  if recipe.init then
    recipe.init(id)
  end
end

---@param value any
local function check_sendable(value)
  serializer.discard(serializer.encode(value, { functions = true }))
end

--- Takes what the user's function returned, and gives what of it is to be sent.
---@param job shstore.Job
---@param result any
---@param row? integer none for `batch`
---@return any
local function take_result(job, result, row)
  local fill = job.filling
  if not fill then
    if job.checks_results then
      check_sendable(result)
    end
    job.results[row or 1] = result
    return result
  elseif type(result) == "table" then
    native.restore_views(job.cursor)
    return (fill:take(result, row, job.checks_results and check_sendable))
  elseif fill.columns[1] then
    local problem = "%s must return a table with the field %s, and returned %s"
    error(problem:format(row and "sample" or "batch", fill.columns[1].field.name, type(result)), 0)
  end
end

---@param job shstore.Job
local function run_samples(job)
  local cursor, out, epoch, item_of, recipe =
    job.cursor, job.out, job.epoch, job.item_of, job.recipe
  local sample, is_timed, is_scoped = assert(recipe.sample), recipe.is_timed, recipe.scoped
  local indices = job.indices:data()
  local row = advance(cursor)
  while row > 0 do
    local depth, subject = is_scoped and open_scope(), tonumber(indices[row - 1])
    if item_of then
      subject = item_of(row)
    end
    local sent = take_result(job, sample(subject, out, epoch), row)
    if depth then
      close_scope(depth, sent)
    end
    if is_timed then
      restart_clock()
    end
    row = advance(cursor)
  end
end

---@param job shstore.Job
---@return any[]
local function items_of(job)
  local items = {}
  for row = 1, #job.indices do
    items[row] = job.item_of(row)
  end
  return items
end

---@param job shstore.Job
local function run_batch(job)
  if advance(job.cursor) == 0 then
    return
  end
  local depth = job.recipe.scoped and open_scope()
  local result = job.recipe.batch(job.item_of and items_of(job) or job.indices, job.out, job.epoch)
  if result == nil and job.results then
    error("batch returned nil, which would end the caller's loop: return a value, or use fields", 0)
  end
  local sent = take_result(job, result)
  if depth then
    close_scope(depth, sent)
  end
  advance(job.cursor)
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

--- Marks the sample that raised, and gives its row and message.
---@param job shstore.Job
---@param caught any
---@return integer row
---@return string message
local function note_failure(job, caught)
  local row, fill = work.running_row(job.marks), job.filling
  if not row then
    errors.pass_on(caught)
  end
  local message = errors.message_of(caught)
  if fill and fill.busy then
    message, fill.busy = ("field %s: %s"):format(fill.busy, message), nil
  end
  job.marks[row] = native.FAILED
  return row, --[[@as integer]]
    message
end

--- In a scoped loader, each attempt is a scope, which closes that of a sample that raised. What is
--- to be sent outlives it.
---@param job shstore.Job
---@return table<integer, string>? messages by row
local function run_to_end(job)
  local recipe, messages = job.recipe, nil
  repeat
    local depth = recipe.scoped and open_scope()
    local ok, caught =
      errors.attempt(recipe.is_inline, recipe.sample and run_samples or run_batch, job)
    if depth then
      scope.adopt(scope.take(depth))
    end
    if not ok then
      local row, message = note_failure(job, caught)
      messages = messages or {}
      messages[row] = message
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
  local views, out = {}, recipe.fields and {}
  for i = 1, #storages do
    views[i] = recipe.sample and storages[i]:row(1) or storages[i]:slice()
    out[recipe.fields.fixed[i].name] = views[i]
  end
  return views, out and filling.guard(out, recipe.fields)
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
  if job.recipe.sample or job.item_of or job.filling and not job.filling.columns[1] then
    job.indices:release()
  elseif job.recipe.scoped then
    scope.adopt(job.indices) -- it may be among the results
  end
end

local REPLACED = "out.NAME was assigned to, which does not reach the batch: "
  .. "write out.NAME[1] = value, or out.NAME:copy(source)"

---@param job shstore.Job
---@param views shstore.Storage[]
local function check_out(job, views)
  for i = 1, #views do
    local name = job.recipe.fields.fixed[i].name
    if not rawequal(job.out[name], views[i]) then
      error(REPLACED:gsub("NAME", { NAME = name }), 0)
    end
  end
end

--- Runs the samples, and gives the messages and the results.
---@param job shstore.Job
---@param parcel? shstore.Parcel
---@param storages shstore.Storage[]
---@param views shstore.Storage[]
---@return table<integer, string>?, table?
local function complete(job, parcel, storages, views)
  local messages, results, fill = run_to_end(job), job.results, job.filling
  if fill and fill.columns[1] and job.recipe.scoped then
    results = fill:finish(job.marks)
  elseif fill and fill.columns[1] then
    job.recipe.sent, results = guard.apart(fill.finish, fill, job.marks)
  end
  release(job, storages, views)
  if parcel then
    parcels.release_messages(parcel)
    for i = 1, job.recipe.scoped and #parcel.storages or 0 do
      scope.adopt(parcel.storages[i])
    end
  end
  check_out(job, views)
  return messages, results
end

--- The job. It runs the samples whose marks say that they are waiting. What it makes for its
--- results has to last until they are sent, so the next job releases that.
---@param epoch integer
---@param number integer of the batch
---@param offset integer of the plan
---@param checks_results boolean
---@param parcel? shstore.Parcel
---@param indices shstore.Storage
---@param marks shstore.Storage
---@param ... shstore.Storage the fixed fields
---@return table<integer, string>? messages of the samples that raised, by row
---@return table? results
function work.run(epoch, number, offset, checks_results, parcel, indices, marks, ...)
  local recipe, storages = worker.current[work], { ... }
  scope.release(recipe.sent)
  local views, out = make_views(recipe, storages)
  -- stylua: ignore
  local cursor = native.cursor(seeds.generator, indices, marks, views, recipe.zero,
    recipe.seed, seeds.SAMPLES, epoch, recipe.rank, number, offset > 0 and offset or nil)
  ---@type shstore.Job
  local job = {
    recipe = recipe,
    epoch = epoch,
    indices = indices,
    marks = marks,
    cursor = cursor,
    item_of = parcel and parcels.open(parcel),
    out = out,
    filling = out and filling.new(recipe.fields, views, #indices),
    results = not out and {} or nil,
    checks_results = checks_results,
  }
  if not recipe.scoped then
    return complete(job, parcel, storages, views)
  end
  local sent, messages, results = guard.apart(complete, job, parcel, storages, views)
  recipe.sent = sent
  return messages, results
end

return work
