--- Checking a pool's options, and starting its processes.
local check = require "shstore.check"
local child = require "shstore.pool.child"
local native = require "shstore.native.start"

local start = {}

---@class shstore.PoolOptions
---@field workers? integer the default is the number of usable CPUs; 0 runs jobs in the caller
---@field init? fun(id: integer) runs in each worker and each replacement
---@field start? "fork"|"spawn"
---@field luajit? string the program that `start = "spawn"` runs
---@field seed? number makes the workers' `math.random` streams repeatable
---@field job_timeout? number seconds that a job may run
---@field max_jobs? integer jobs after which a worker is replaced
---@field keep_fds? integer[] pipes and sockets that the workers keep
---@field scoped? boolean each job is a scope

local KEYS =
  { "workers", "init", "start", "luajit", "seed", "job_timeout", "max_jobs", "keep_fds", "scoped" }

-- A finalizer can make more garbage, but seldom for long.
local MOST_COLLECTIONS = 8

---@type fun(): integer
start.usable_cpus = native.usable_cpus

--- A handle with no process yet. Collecting it kills the workers.
---@type fun(options: shstore.PoolOptions, environment: table): userdata
start.create = native.create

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
    start = given.start == nil and "fork"
      or check.choice(given.start, "start", { "fork", "spawn" }),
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

---@return string
local function find_luajit()
  local own = native.program_path()
  return own:match "/luajit[^/ ]*$" and own or "luajit"
end

--- Starts the supervisor, which starts the workers.
---@param handle userdata
---@param options shstore.PoolOptions
function start.supervisor(handle, options)
  if options.start == "fork" then
    native.fork(handle, child)
  else
    local script = 'package.path, package.cpath = %q, %q require("shstore.pool.child").accept(%q)'
    script = script:format(package.path, package.cpath, native.invitation(handle))
    native.spawn(handle, options.luajit or find_luajit(), script)
  end
end

return start
