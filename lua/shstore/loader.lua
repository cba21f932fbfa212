--- The data loader: workers fill batches in shared memory, ahead of the caller's loop.
local check = require "shstore.check"
local check_settings = require "shstore.loader.settings"
local cuda = require("shstore.cuda").cuda
local epochs = require "shstore.loader.epoch"
local native = require "shstore.native.loader"
local native_pool = require "shstore.native.pool"
local new_pool = require("shstore.pool").pool
local plans = require "shstore.loader.plan"
local state = require "shstore.loader.state"
local work = require "shstore.loader.work"

-- How long `close` lets the samples that are running go on, before it kills their workers.
local CLOSING_SECONDS = 1

---@class shstore.LoaderCore
---@field settings shstore.LoaderSettings
---@field pool shstore.Pool
---@field place shstore.Place
---@field stragglers table<shstore.Future, true> the jobs of abandoned batches; weak
---@field is_closed boolean

--- A userdata, so that it has a length. Its core is reached through its metatable.
---@class shstore.Loader
---@operator len: integer
local Loader = {}

---@param loader any
---@return shstore.LoaderCore
local function core_of(loader)
  local metatable = getmetatable(loader)
  local core = type(metatable) == "table" and rawget(metatable, "loader")
  if not core then
    check.refuse(loader, "self", "a loader (call its methods with a colon)")
  end
  return core
end

---@param loader any
---@return shstore.LoaderCore
local function open_core_of(loader)
  local core = core_of(loader)
  if core.is_closed then
    check.raise "the loader is closed"
  end
  return core
end

--- An iterator over `batch, indices`. It ends the epoch before, if that was left unfinished.
---@param number? integer the default is the next, from 1
---@return fun(): any, shstore.Storage?
function Loader:epoch(number)
  local core = open_core_of(self)
  local place = core.place
  if number == nil then
    number = place.run and place.epoch + 1 or place.epoch
  end
  check.integer(number, "epoch", 1)
  local resumes = not place.run and number == place.epoch
  local begun = epochs.begin(core, number, resumes and place.done or 0)
  if place.run then
    place.run:abandon()
  end
  local run = begun.run --[[@as shstore.Epoch]]
  core.place = begun
  return function()
    return run:next()
  end
end

--- Plain data for the option `resume`.
---@return shstore.LoaderState
function Loader:state()
  local core = core_of(self)
  local place = core.place
  if not core.settings.ordered then
    check.raise "a loader with ordered = false has no state: its batches come in no fixed order"
  elseif place.run and place.done == place.run.plan.batches then
    return state.new(core.settings, place.epoch + 1, 1)
  end
  return state.new(core.settings, place.epoch, place.done + 1)
end

--- Totals over all epochs.
---@return { samples: integer, skipped: integer, wait_seconds: number }
function Loader:stats()
  local place = core_of(self).place
  return { samples = place.samples, skipped = place.skipped, wait_seconds = place.wait_seconds }
end

---@return integer rank from 0
---@return integer world
function Loader:shard()
  local settings = core_of(self).settings
  return settings.rank, settings.world
end

--- Runs `fn(...)` once in every worker, and gives the first result of each, by id.
---@param fn function
---@param ... any
---@return any[]
function Loader:broadcast(fn, ...)
  return (open_core_of(self).pool:broadcast(fn, ...))
end

--- Stops the workers. Batches that were delivered stay valid. Repeatable.
---@return shstore.Loader
function Loader:close()
  local core = core_of(self)
  core.is_closed = true
  if core.place.run then
    core.place.run:abandon()
  end
  local deadline = native.now() + CLOSING_SECONDS
  for future in pairs(core.stragglers) do
    if not future:wait(math.max(deadline - native.now(), 0)) then
      future:cancel { kill = true }
    end
  end
  core.pool:close()
  return self
end

--- The batches of the epoch under way, or else of the next.
---@param core shstore.LoaderCore
---@return integer
local function count_batches(core)
  local place = core.place
  if place.run and not place.run.is_over then
    return place.run.plan.batches
  end
  local plan = plans.new(core.settings, place.run and place.epoch + 1 or place.epoch)
  plan:release()
  return plan.batches
end

---@param core shstore.LoaderCore
---@return shstore.Loader
local function wrap(core)
  local loader = newproxy(true)
  local metatable = getmetatable(loader)
  metatable.__index, metatable.loader = Loader, core
  function metatable.__len()
    return (count_batches(core))
  end
  function metatable.__tostring()
    return ("shstore loader (%d workers%s)"):format(#core.pool, core.is_closed and ", closed" or "")
  end
  return loader --[[@as shstore.Loader]]
end

---@param settings shstore.LoaderSettings
---@return shstore.Recipe
local function recipe_for(settings)
  local names = settings.fields and {}
  for i, field in ipairs(settings.fields or {}) do
    names[i] = field.name
  end
  return {
    init = settings.pool.init,
    sample = settings.sample,
    batch = settings.batch,
    names = names,
    zero = settings.zero,
    seed = settings.seed,
    rank = settings.rank,
    is_timed = settings.pool.job_timeout ~= nil and settings.pool.workers > 0,
    is_inline = settings.pool.workers == 0,
    skips = settings.on_error ~= "raise",
  }
end

--- Raises for the first of the user's functions that cannot be sent, under its own name.
---@param recipe shstore.Recipe
local function blame_function(recipe)
  for _, name in ipairs { "sample", "batch", "init" } do
    native_pool.copy(name, "argument", recipe[name])
  end
end

---@param settings shstore.LoaderSettings
---@return shstore.Pool
local function start_workers(settings)
  local recipe, begin, options = recipe_for(settings), work.begin, settings.pool
  options.seed = settings.seed + settings.rank / settings.world
  function options.init(id)
    begin(recipe, id)
  end
  local started, pool = pcall(new_pool, options)
  if not started then
    blame_function(recipe)
    error(pool, 0)
  end
  return pool
end

--- CUDA is first touched here, after the fork.
---@param pool shstore.Pool
local function require_cuda(pool)
  local available, reason = cuda.available()
  if not available then
    pool:kill()
    check.raise("pinned needs CUDA, which is not available: %s", reason)
  end
end

--- Starts a loader, and returns once every worker has run `init`.
---@param options shstore.LoaderOptions
---@return shstore.Loader
local function new_loader(options)
  local settings = check_settings(options)
  local pool = start_workers(settings)
  if settings.pinned then
    require_cuda(pool)
  end
  local from = settings.resume or { epoch = 1, batch = 1 }
  return wrap {
    settings = settings,
    pool = pool,
    place = {
      epoch = from.epoch,
      done = from.batch - 1,
      samples = 0,
      skipped = 0,
      wait_seconds = 0,
    },
    stragglers = setmetatable({}, { __mode = "k" }),
    is_closed = false,
  }
end

return { loader = new_loader }
