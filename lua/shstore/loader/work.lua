--- A worker's side of a loader: running the user's function over a batch that the caller made.
local errors = require "shstore.loader.errors"
local filling = require "shstore.loader.filling"
local guard = require "shstore.native.guard"
local native = require "shstore.native.loader"
local payloads = require "shstore.loader.payload"
local scope = require "shstore.scope"
local seeds = require "shstore.loader.seeds"
local serializer = require "shstore.serializer"
local worker = require "shstore.pool.worker"

local advance, restore_views = native.advance, native.restore_views
local restart_clock = worker.restart_clock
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
---@field spare? shstore.Job

--- It is reused for job after job, since small batches would otherwise keep the collector busy.
---@class shstore.Job
---@field recipe shstore.Recipe
---@field cursor userdata
---@field storages shstore.Storage[] of the fixed fields
---@field views shstore.Storage[] of those, which the cursor moves from row to row
---@field out? shstore.Out
---@field filling? shstore.Filling
---@field has_results boolean
---@field epoch integer
---@field indices shstore.Storage
---@field marks shstore.Storage
---@field payload? shstore.Payload
---@field item_of? fun(row: integer): any
---@field results? any[] by row, in a loader without fields
---@field checks_results boolean
---@field depth? integer of the running sample's scope

--- The pool's `init`. The recipe is kept under this module, a key that no job will use.
---@param recipe shstore.Recipe
---@param id integer
function work.begin(recipe, id)
  worker.current[work] = recipe
  recipe.ballast = not recipe.is_inline and native.blank(BALLAST_BYTES) or nil
  recipe.sample = recipe.sample and seeds.seeded(recipe.sample)
  recipe.batch = recipe.batch and seeds.seeded(recipe.batch)
  if recipe.init then
    recipe.init(id)
  end
end

---@param recipe shstore.Recipe
---@return shstore.Job
local function new_job(recipe)
  local fields, views = recipe.fields, {}
  local job = {
    recipe = recipe,
    cursor = native.cursor(seeds.generator, fields and #fields.fixed or 0, recipe.zero),
    storages = {},
    views = views,
    out = fields and filling.new_out(fields),
    filling = fields and filling.new(fields, views),
    has_results = not fields or #fields.returned > 0,
  }
  return job --[[@as shstore.Job]]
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
    restore_views(job.cursor)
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
    local depth, subject = is_scoped and open_scope() or nil, tonumber(indices[row - 1])
    job.depth = depth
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
  local depth = job.recipe.scoped and open_scope() or nil
  job.depth = depth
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

--- Ends the sample that raised, and adds its message.
---@param job shstore.Job
---@param caught any
---@param messages table<integer, string>
local function note_failure(job, caught, messages)
  local row, fill = work.running_row(job.marks), job.filling
  if not row then
    return errors.pass_on(caught)
  end
  messages[row], job.marks[row] = errors.message_of(caught), native.FAILED
  if fill and fill.busy then
    messages[row], fill.busy = ("field %s: %s"):format(fill.busy, messages[row]), nil
  end
  if job.depth then
    close_scope(job.depth)
  end
  if job.recipe.is_timed then
    restart_clock()
  end
end

---@param job shstore.Job
---@return table<integer, string>? messages by row
local function run_to_end(job)
  local recipe, messages = job.recipe, nil
  local run = recipe.sample and run_samples or run_batch
  repeat
    local ok, caught = errors.attempt(recipe.is_inline, run, job)
    if not ok then
      messages = messages or {}
      note_failure(job, caught, messages)
    end
  until ok or not recipe.skips
  return messages
end

---@param job shstore.Job
---@param ... shstore.Storage
local function take_fields(job, ...)
  local recipe = job.recipe
  local fixed = recipe.fields.fixed
  for i = 1, #fixed do
    local field = select(i, ...)
    local view = recipe.sample and field:row(1) or field:slice()
    -- `keep`, because the cursor refills this view even if a sample has released it, and only a
    -- kept storage may be refilled.
    job.storages[i], job.views[i] = field, view:keep()
    rawset(job.out, fixed[i].name, view)
  end
  job.filling:begin(#job.indices)
end

--- Releases the job's storages now, so that the batch's memory can be reused without waiting for
--- the collector. In a scoped loader, those that the results may refer to are released with the
--- results.
---@param job shstore.Job
local function release(job)
  local recipe, payload = job.recipe, job.payload
  for i = 1, #job.views do
    job.views[i]:release()
    job.storages[i]:release()
  end
  job.marks:release()
  if recipe.sample or payload or not job.has_results then
    job.indices:release()
  elseif recipe.scoped then
    scope.adopt(job.indices)
  end
  if payload then
    payloads.release_messages(payload)
    for i = 1, recipe.scoped and #payload.storages or 0 do
      scope.adopt(payload.storages[i])
    end
  end
  job.indices, job.payload, job.item_of, job.results = nil, nil, nil, nil
end

local REPLACED = "out.NAME was assigned to, which does not reach the batch: "
  .. "write out.NAME[1] = value, or out.NAME:copy(source)"

---@param job shstore.Job
local function check_out(job)
  for i = 1, #job.views do
    local name = job.recipe.fields.fixed[i].name
    if not rawequal(rawget(job.out, name), job.views[i]) then
      error(REPLACED:gsub("NAME", { NAME = name }), 0)
    end
  end
end

--- Runs the samples, and gives the messages and the results.
---@param job shstore.Job
---@return table<integer, string>?, table?
local function complete(job)
  local messages, results, fill = run_to_end(job), job.results, job.filling
  if fill and job.has_results and job.recipe.scoped then
    results = fill:finish(job.marks)
  elseif fill and job.has_results then
    job.recipe.sent, results = guard.apart(fill.finish, fill, job.marks)
  end
  release(job)
  check_out(job)
  return messages, results
end

--- The job. It runs the samples whose marks say that they are waiting. What it makes for its
--- results has to last until they are sent, so the next job releases that.
---@param epoch integer
---@param number integer of the batch
---@param offset integer of the plan
---@param checks_results boolean
---@param payload? shstore.Payload
---@param indices shstore.Storage
---@param marks shstore.Storage
---@param ... shstore.Storage the fixed fields
---@return table<integer, string>? messages of the samples that raised, by row
---@return table? results
function work.run(epoch, number, offset, checks_results, payload, indices, marks, ...)
  local recipe = worker.current[work]
  local job = recipe.spare or new_job(recipe)
  recipe.spare = nil
  scope.release(recipe.sent)
  job.epoch, job.indices, job.marks, job.checks_results = epoch, indices, marks, checks_results
  job.payload, job.item_of = payload, payload and payloads.open(payload)
  if job.out then
    take_fields(job, ...)
  else
    job.results = {}
  end
  -- stylua: ignore
  native.aim(job.cursor, indices, marks, job.views,
    recipe.seed, seeds.SAMPLES, epoch, recipe.rank, number, offset > 0 and offset or nil)
  local messages, results
  if recipe.scoped and (job.has_results or payload) then
    recipe.sent, messages, results = guard.apart(complete, job)
  else
    messages, results = complete(job)
  end
  recipe.spare = job
  return messages, results
end

return work
