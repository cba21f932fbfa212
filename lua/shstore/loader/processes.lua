--- Starting and ending a loader's processes: its workers, and a stream's reader.
local check = require "shstore.check"
local cuda = require("shstore.cuda").cuda
local feeds = require "shstore.loader.feed"
local native = require "shstore.native.loader"
local native_pool = require "shstore.native.pool"
local new_pool = require("shstore.pool").pool
local reader = require "shstore.loader.reader"
local work = require "shstore.loader.work"

local processes = {}

-- How long closing lets the samples that are running go on, before it kills their workers.
local CLOSING_SECONDS = 1

local WORKERS_KEYS = { "sample", "batch", "fields", "zero", "scoped", "seed", "rank" }
-- stylua: ignore
local READERS_KEYS = {
  "stream", "sources", "seed", "rank", "world", "shuffle", "shuffle_buffer", "batch_size",
  "drop_last",
}

---@param settings shstore.LoaderSettings
---@param keys string[]
---@return table
local function recipe_for(settings, keys)
  local recipe = {
    init = settings.pool.init,
    is_timed = settings.pool.job_timeout ~= nil and settings.pool.workers > 0,
    is_inline = settings.pool.workers == 0,
    skips = settings.on_error ~= "raise",
    repeats = settings.batches ~= nil,
  }
  for _, key in ipairs(keys) do
    recipe[key] = settings[key]
  end
  return recipe
end

--- Raises for the first of the user's values that cannot be sent, under its own name.
---@param recipe table
local function blame_option(recipe)
  for _, name in ipairs { "sample", "batch", "stream", "sources", "init" } do
    native_pool.copy(name, "argument", recipe[name])
  end
end

---@param settings shstore.LoaderSettings
---@param recipe table
---@param begin fun(recipe: table, id: integer)
---@param changes table<string, any> to the pool's options; false removes one
---@return shstore.Pool
local function start_pool(settings, recipe, begin, changes)
  local options = { seed = settings.seed + settings.rank / settings.world }
  for key, value in pairs(settings.pool) do
    options[key] = value
  end
  for key, value in pairs(changes) do
    options[key] = value or nil
  end
  function options.init(id)
    begin(recipe, id)
  end
  local started, pool = pcall(new_pool, options)
  if not started then
    blame_option(recipe)
    error(pool, 0)
  end
  return pool
end

--- CUDA is first touched here, after the forks.
---@param core shstore.LoaderCore
local function start_rest(core)
  local settings = core.settings
  if settings.stream then
    local changes = { workers = math.min(settings.pool.workers, 1), max_jobs = false }
    core.reader = start_pool(settings, recipe_for(settings, READERS_KEYS), reader.begin, changes)
  end
  if settings.pinned then
    local available, reason = cuda.available()
    if not available then
      check.raise("pinned needs CUDA, which is not available: %s", reason)
    end
  end
end

--- Gives the core its pools. A failure leaves no process.
---@param core shstore.LoaderCore
function processes.start(core)
  core.pool = start_pool(core.settings, recipe_for(core.settings, WORKERS_KEYS), work.begin, {})
  local started, problem = pcall(start_rest, core)
  if not started then
    core.pool:kill()
    if core.reader then
      core.reader:kill()
    end
    error(problem, 0)
  end
end

--- Repeatable.
---@param core shstore.LoaderCore
function processes.stop(core)
  local deadline = native.now() + CLOSING_SECONDS
  local function ends_in_time(future)
    return future:wait(math.max(deadline - native.now(), 0))
  end
  for future in pairs(core.stragglers) do
    if not ends_in_time(future) then
      future:cancel { kill = true }
    end
  end
  core.pool:close()
  if core.reader then
    core.last_read = core.last_read or feeds.stop_reader(core.reader)
    local has_ended = core.last_read and ends_in_time(core.last_read)
    local stop = has_ended and core.reader.close or core.reader.kill
    stop(core.reader)
  end
end

return processes
