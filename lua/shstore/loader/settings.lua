--- Checking a loader's options, and filling in their defaults.
local check = require "shstore.check"
local fields = require "shstore.loader.fields"
local native = require "shstore.native.loader"
local shard = require "shstore.loader.shard"
local sources = require "shstore.loader.sources"
local start = require "shstore.pool.start"
local state = require "shstore.loader.state"

---@alias shstore.Out table<string, shstore.Storage> a view for each field

---@class shstore.LoaderOptions: shstore.PoolOptions
---@field size? integer samples in the data set; only a sampler can do without it
---@field batch_size? integer the default is 1
---@field drop_last? boolean drops a short last batch
---@field shuffle? boolean a new order each epoch
---@field fields? table<string, string|any[]> a type, or a type and then one sample's shape
---@field sample? fun(index: any, out: shstore.Out, epoch: integer): any fills one row
--- Fills a whole batch, in place of `sample`.
---@field batch? fun(indices: shstore.Storage|any[], out: shstore.Out, epoch: integer): any
---@field zero? boolean false leaves unspecified what `sample` or `batch` does not write
---@field sampler? fun(epoch: integer): any gives an epoch's indices, or a list for each batch
---@field sources? any[] what a stream reads
---@field stream? fun(source: any, epoch: integer): ... gives an iterator over one source's items
---@field shuffle_buffer? integer a shuffled stream draws each item from this many (1,000)
---@field batches? integer every epoch of a stream has exactly this many
---@field ordered? boolean false delivers batches as they are finished
---@field prefetch? integer the batches made ahead of the one in use
--- What becomes of a sample that fails. A function runs in the caller, and then it is skipped.
---@field on_error? "raise"|"skip"|fun(index: any, message: string)
---@field shard? integer[]|"auto" `{ rank, world }` with the rank from 0, or the launcher's
---@field even? boolean whether every rank gets the same number of batches; the default is true
---@field resume? shstore.LoaderState a value from `loader:state()`
---@field elastic? boolean lets `resume` take another `world` or `batch_size`
---@field progress? boolean shows a bar on standard error, if that is a terminal
---@field pinned? boolean page-locks the batches, for faster copies to a device

---@class shstore.LoaderSettings: shstore.LoaderOptions
---@field batch_size integer
---@field seed number
---@field prefetch integer
---@field rank integer
---@field world integer
---@field fields? shstore.Fields
---@field source_count? integer
---@field source_digest? integer
---@field pool shstore.PoolOptions

local POOL_KEYS = { "workers", "init", "start", "luajit", "job_timeout", "max_jobs", "keep_fds" }
local FLAGS = {
  drop_last = false,
  elastic = false,
  even = true,
  ordered = true,
  pinned = false,
  progress = false,
  scoped = false,
  shuffle = false,
  zero = true,
}
-- stylua: ignore
local KEYS = {
  "size", "batch_size", "drop_last", "shuffle", "seed", "fields", "sample", "batch", "zero",
  "sampler", "ordered", "prefetch", "on_error", "shard", "even", "resume", "progress", "pinned",
  "scoped", "elastic", "sources", "stream", "shuffle_buffer", "batches", unpack(POOL_KEYS),
}

local MOST_BATCH_SIZE, MOST_PREFETCH, USUAL_SHUFFLE_BUFFER = 2 ^ 31 - 1, 2 ^ 16, 1000

---@param settings shstore.LoaderSettings
---@param given shstore.LoaderOptions
local function take_functions(settings, given)
  for _, key in ipairs { "sample", "batch", "sampler", "stream" } do
    settings[key] = check.optional(given[key], key, "function")
  end
  if (settings.sample == nil) == (settings.batch == nil) then
    check.raise "a loader needs either a sample function or a batch function, and not both"
  end
  local on_error = given.on_error == nil and "raise" or given.on_error
  if on_error ~= "raise" and on_error ~= "skip" and type(on_error) ~= "function" then
    check.refuse(on_error, "on_error", '"raise", "skip" or a function')
  end
  settings.on_error = on_error
end

---@param settings shstore.LoaderSettings
---@param given shstore.LoaderOptions
local function take_indexed(settings, given)
  for _, key in ipairs { "sources", "shuffle_buffer", "batches" } do
    if given[key] ~= nil then
      check.raise("%s is for a loader with a stream function, and this one has none", key)
    end
  end
  if given.size ~= nil or not settings.sampler then
    settings.size = check.integer(given.size, "size", 0)
  end
end

---@param settings shstore.LoaderSettings
---@param given shstore.LoaderOptions
local function take_stream(settings, given)
  for _, key in ipairs { "size", "sampler", "elastic" } do
    if given[key] then
      check.raise("%s is for an indexed loader, and this one has a stream function", key)
    end
  end
  if given.even and not given.batches then
    check.raise "a stream gives every rank as many batches only with the option batches"
  end
  settings.sources = sources.check(given.sources)
  settings.source_count, settings.source_digest =
    #settings.sources, sources.digest(settings.sources)
  settings.batches = given.batches ~= nil and check.integer(given.batches, "batches", 0) or nil
  local buffer =
    check.optional(given.shuffle_buffer, "shuffle_buffer", "number", USUAL_SHUFFLE_BUFFER)
  check.integer(buffer, "shuffle_buffer", 0, MOST_BATCH_SIZE)
  settings.shuffle_buffer = settings.shuffle and math.max(buffer, 1) or 1
end

---@param given shstore.LoaderOptions
---@return number
local function choose_seed(given)
  local seed = given.seed
  if seed == nil and given.resume then
    seed = given.resume.seed
  end
  if seed == nil and given.shard and given.shuffle then
    check.raise "shard with shuffle needs a seed, so that every rank shuffles alike"
  elseif seed == nil then
    -- Ranks that drew seeds of their own would disagree on what the sampler chose.
    return given.shard and 0 or native.fresh_seed()
  elseif type(seed) ~= "number" or seed - seed ~= 0 then
    check.refuse(seed, "seed", "a finite number")
  end
  return seed --[[@as number]]
end

-- Small batches come faster than a sleeping process wakes, so more of them are made ahead. Workers
-- beyond the CPUs make them no faster, and a longer queue would only fall out of the cache.
local BYTES_AHEAD_PER_WORKER, FEWEST_PER_WORKER, MOST_PER_WORKER = 4 * 2 ^ 20, 2, 8

---@param settings shstore.LoaderSettings
---@return integer
local function default_prefetch(settings)
  local is_known = settings.fields and #settings.fields.returned == 0 and not settings.stream
  local bytes = is_known and 1 or math.huge
  for _, field in ipairs(is_known and settings.fields.fixed or {}) do
    bytes = bytes + field.bytes * settings.batch_size
  end
  local workers = settings.pool.workers --[[@as integer]]
  local fitting = math.min(math.floor(BYTES_AHEAD_PER_WORKER / bytes), MOST_PER_WORKER)
  return math.max(workers * FEWEST_PER_WORKER, math.min(workers, start.usable_cpus()) * fitting)
end

---@param settings shstore.LoaderSettings
---@param given shstore.LoaderOptions
local function take_workers(settings, given)
  local options = {}
  for _, key in ipairs(POOL_KEYS) do
    options[key] = given[key]
  end
  settings.pool = start.check_options(options)
  local prefetch = check.optional(given.prefetch, "prefetch", "number", default_prefetch(settings))
  check.integer(prefetch, "prefetch", 0, MOST_PREFETCH)
  settings.prefetch = settings.pool.workers > 0 and prefetch or 0
end

---@param given any
---@return shstore.LoaderSettings
return function(given)
  given = check.options(check.type(given, "options", "table"), KEYS)
  local settings = { shard = given.shard, fields = fields.check(given.fields) }
  for key, default in pairs(FLAGS) do
    settings[key] = check.optional(given[key], key, "boolean", default)
  end
  take_functions(settings, given)
  local take_samples = settings.stream and take_stream or take_indexed
  take_samples(settings, given)
  local batch_size = check.optional(given.batch_size, "batch_size", "number", 1)
  settings.batch_size = check.integer(batch_size, "batch_size", 1, MOST_BATCH_SIZE)
  settings.rank, settings.world = shard.resolve(given.shard)
  settings.resume = given.resume ~= nil and state.check(given.resume) or nil
  settings.seed = choose_seed(given)
  if settings.resume then
    state.check_fit(settings.resume, settings)
  end
  take_workers(settings, given)
  return settings
end
