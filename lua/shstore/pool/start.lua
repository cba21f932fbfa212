--- Checking a pool's options, and starting its processes.
local check = require "shstore.check"
local child = require "shstore.pool.child"
local native = require "shstore.native.start"
local unfinished = require "shstore.pool.unfinished"

local start = {}

---@class shstore.PoolOptions
---@field workers? integer the default is the number of usable CPUs; 0 runs jobs in the caller
---@field init? fun(id: integer) runs in each worker and each replacement
---@field start? "fork"|"fresh"|"spawn" the default is SHSTORE_START, or else "fork"
--- ("spawn" on Windows)
---@field luajit? string the program that `start = "spawn"` runs
---@field seed? number makes the workers' `math.random` streams repeatable
---@field job_timeout? number seconds that a job may run
---@field max_jobs? integer jobs after which a worker is replaced
---@field keep_fds? integer[] descriptors that the workers share with the caller
---@field scoped? boolean each job is a scope

local KEYS =
  { "workers", "init", "start", "luajit", "seed", "job_timeout", "max_jobs", "keep_fds", "scoped" }

local METHODS = { "fork", "fresh", "spawn" }

-- A finalizer can make more garbage, but seldom for long.
local MOST_COLLECTIONS = 8

---@type fun(): integer
start.usable_cpus = native.usable_cpus

---@param given any
---@return string
local function choose_method(given)
  local name = "start"
  if given == nil then
    given, name = os.getenv "SHSTORE_START" or "", "SHSTORE_START"
    if given == "" then
      return native.CAN_FORK and "fork" or "spawn"
    end
  end
  local method = check.choice(given, name, METHODS)
  if method ~= "spawn" and not native.CAN_FORK then
    check.raise('%s = "%s" is not available on Windows; use "spawn"', name, method)
  end
  return method
end

--- The options with their defaults, in a new table.
---@param given any
---@return shstore.PoolOptions
function start.check_options(given)
  given = check.options(given, KEYS)
  local workers = given.workers
  if workers == nil then
    workers = math.min(start.usable_cpus(), native.MAX_WORKERS)
  end
  local timeout = given.job_timeout
  if timeout ~= nil and not (type(timeout) == "number" and timeout > 0) then
    check.refuse(timeout, "job_timeout", "a positive number of seconds")
  end
  if given.seed ~= given.seed then
    check.refuse(given.seed, "seed", "a number")
  end
  return {
    workers = check.integer(workers, "workers", 0, native.MAX_WORKERS),
    init = check.optional(given.init, "init", "function"),
    start = choose_method(given.start),
    luajit = check.optional(given.luajit, "luajit", "string"),
    seed = check.optional(given.seed, "seed", "number"),
    job_timeout = timeout,
    max_jobs = given.max_jobs ~= nil and check.integer(given.max_jobs, "max_jobs", 1) or nil,
    keep_fds = check.optional(given.keep_fds, "keep_fds", "table", {}),
    scoped = check.optional(given.scoped, "scoped", "boolean", false),
  }
end

--- Garbage that reached a fork would be finalized once in each process.
function start.finalize_garbage()
  local was_collecting = native.is_collecting()
  local kibibytes = math.huge
  for _ = 1, MOST_COLLECTIONS do
    collectgarbage()
    local before = kibibytes
    kibibytes = collectgarbage "count"
    if kibibytes >= before then
      break
    end
  end
  if not was_collecting then
    collectgarbage "stop"
  end
end

--- The handles of pools that have processes, or had.
local handles = setmetatable({}, { __mode = "k" })

--- The collector cannot see a dropped pool's processes, and might leave hundreds running.
local function end_dropped_pools()
  for handle in pairs(handles) do
    if native.is_running(handle) then
      return start.finalize_garbage()
    end
  end
end

--- A handle with no process yet. Collecting it kills the workers.
---@param options shstore.PoolOptions
---@param environment table
---@return userdata
function start.create(options, environment)
  -- A fork has collected anyway.
  if options.workers > 0 and options.start ~= "fork" and native.is_collecting() then
    end_dropped_pools()
  end
  local handle = native.create(options, environment)
  handles[handle] = true
  return handle
end

--- Gives `make(options)`. The exception is a worker that is loading the module which made its own
--- pool. That would start as many workers again, usually for nothing, so it gets a stand-in that
--- makes the pool on first use.
---@param make fun(options: shstore.PoolOptions): shstore.Pool
---@param options shstore.PoolOptions checked ones
---@return shstore.Pool
function start.when_needed(make, options)
  if options.workers == 0 or not unfinished.is_reloading() then
    return (make(options))
  end
  local stand_in = newproxy(true)
  local metatable = getmetatable(stand_in)
  function metatable.__len()
    return options.workers
  end
  function metatable.__index(_, key)
    debug.setmetatable(stand_in, getmetatable(make(options)))
    return stand_in[key]
  end
  return stand_in --[[@as shstore.Pool]]
end

--- A command line need not keep bytes that are not ASCII as they are.
---@param byte string
---@return string
local function escape(byte)
  return "\\" .. byte:byte()
end

--- A script for a new state, which gives it this one's paths and calls a function of `child`.
---@param name string
---@param loading shstore.Unfinished
---@param argument? string
---@return string
local function script_for(name, loading, argument)
  local entries = {}
  for module, generations in pairs(loading) do
    entries[#entries + 1] = ("[%q] = %d"):format(module, generations)
  end
  local script = 'package.path, package.cpath = %q, %q require "shstore" '
    .. 'return require("shstore.pool.child").%s({%s}, %q)'
  script =
    script:format(package.path, package.cpath, name, table.concat(entries, ","), argument or "")
  return (script:gsub("[\128-\255]", escape))
end

--- Starts the supervisor, which starts the workers.
---@param handle userdata
---@param options shstore.PoolOptions
function start.supervisor(handle, options)
  local loading = unfinished.list()
  unfinished.check(loading)
  if options.start == "fork" then
    child.unfinished = loading
    native.fork(handle, child)
  elseif options.start == "fresh" then
    native.fresh(handle, script_for("open_fresh", loading))
  else
    local script = script_for("accept", loading, native.invitation(handle))
    native.spawn(handle, options.luajit, script)
  end
end

return start
