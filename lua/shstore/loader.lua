--- The data loader: workers fill batches in shared memory, ahead of the caller's loop.
local check = require "shstore.check"
local check_settings = require "shstore.loader.settings"
local epochs = require "shstore.loader.epoch"
local feeds = require "shstore.loader.feed"
local native = require "shstore.native.loader"
local plans = require "shstore.loader.plan"
local processes = require "shstore.loader.processes"
local scope = require "shstore.scope"
local state = require "shstore.loader.state"

---@class shstore.LoaderCore
---@field settings shstore.LoaderSettings
---@field pool shstore.Pool
---@field reader? shstore.Pool of one process, for a stream
---@field last_read? shstore.Future the reader's last job
---@field place shstore.Place
---@field given? shstore.Task the latest batch, in a scoped loader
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

---@param place shstore.Place
---@return integer
local function next_epoch(place)
  return place.run and place.epoch + 1 or place.epoch
end

--- The state that the loader was made with applies to its first epoch, if that is the state's own.
---@param core shstore.LoaderCore
---@param number integer
---@return shstore.Plan|shstore.Feed
local function plan_for(core, number)
  local settings, place = core.settings, core.place
  local saved = not place.run and number == place.epoch and settings.resume
  local from = saved and state.resumption(saved, settings.rank) or nil
  if settings.stream then
    return (feeds.new(core, number, from))
  end
  return (scope.outside(plans.new, settings, number, from))
end

--- An iterator over `batch, indices`. It ends the epoch before, if that was left unfinished.
---@param number? integer the default is the next, from 1
---@return fun(): any, shstore.Storage?
function Loader:epoch(number)
  local core = open_core_of(self)
  if number == nil then
    number = next_epoch(core.place)
  end
  local plan = plan_for(core, check.integer(number, "epoch", 0))
  if core.place.run then
    core.place.run:abandon()
  end
  local begun = epochs.begin(core, number, plan)
  local run = begun.run --[[@as shstore.Epoch]]
  local function iterator()
    return run:next()
  end
  return native.deliver(core, core.place, begun, iterator)
end

--- Plain data for the option `resume`.
---@return shstore.LoaderState
function Loader:state()
  local core = core_of(self)
  local place, settings = core.place, core.settings
  local saved = settings.resume
  if not settings.ordered then
    check.raise "a loader with ordered = false has no state: its batches come in no fixed order"
  elseif not place.run and saved then
    return (state.check(saved))
  elseif not place.run or place.done == place.run.plan.batches then
    return (state.new(settings, next_epoch(place)))
  end
  return (state.within(settings, place.epoch, place.done, place.run.plan))
end

--- Totals over all epochs.
---@return { samples: integer, skipped: integer, wait_seconds: number, collect_seconds: number }
function Loader:stats()
  local place = core_of(self).place
  return {
    samples = place.samples,
    skipped = place.skipped,
    wait_seconds = place.wait_seconds,
    collect_seconds = place.collect_seconds,
  }
end

--- This loader's place among those that share the data set.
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
  processes.stop(core)
  return self
end

--- The batches of the epoch under way, or else of the next.
---@param core shstore.LoaderCore
---@return integer
local function count_batches(core)
  local place = core.place
  if core.settings.batches then
    return core.settings.batches
  elseif core.settings.stream then
    check.raise "a stream has no length: give the loader the option batches, to set one"
  elseif place.run and not place.run.is_over then
    return place.run.plan.batches
  end
  local plan = plan_for(core, next_epoch(place))
  plan:release()
  return plan.batches
end

---@param core shstore.LoaderCore
---@return shstore.Loader
local function wrap(core)
  local loader = newproxy(true)
  local metatable = getmetatable(loader)
  metatable.__index, metatable.__name, metatable.loader = Loader, "loader", core
  function metatable.__len()
    return (count_batches(core))
  end
  function metatable.__tostring()
    return ("shstore loader (%d workers%s)"):format(#core.pool, core.is_closed and ", closed" or "")
  end
  return loader --[[@as shstore.Loader]]
end

--- Starts a loader, and returns once every worker has run `init`.
---@param options shstore.LoaderOptions
---@return shstore.Loader
local function new_loader(options)
  local settings = check_settings(options)
  local place = {
    epoch = settings.resume and settings.resume.epoch or 1,
    done = 0,
    samples = 0,
    skipped = 0,
    wait_seconds = 0,
    collect_seconds = 0,
  }
  local stragglers = setmetatable({}, { __mode = "k" })
  local core = { settings = settings, place = place, stragglers = stragglers, is_closed = false }
  local loader = wrap(core)
  scope.outside(processes.start, core)
  return loader
end

return { loader = new_loader }
