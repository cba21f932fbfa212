--- The stored form of a loader's place: see docs/formats/loader-state.md.
local check = require "shstore.check"

local state = {}

local VERSION = 2

-- What must be the same for a place to mean the same samples, and the version that first stored it.
local IDENTITY = {
  { "source_count", since = 1, name = "#sources" },
  { "size", since = 1 },
  { "seed", since = 1 },
  { "batch_size", since = 1, is_elastic = true },
  { "world", since = 1, is_elastic = true },
  { "shuffle", since = 2, is_flag = true },
  { "drop_last", since = 2, is_flag = true },
  { "sampler", since = 2, is_flag = true },
  { "even", since = 2, is_flag = true },
  { "shuffle_buffer", since = 2 },
  { "batches", since = 2 },
  {
    "source_digest",
    since = 2,
    problem = "resume was saved with other sources, or in another order",
  },
}

---@class shstore.LoaderState
---@field version integer
---@field epoch integer
---@field batch integer the one to come next, from 1
---@field seed number
---@field batch_size integer
---@field world integer
---@field [string] number?

--- Where in an epoch to go on.
---@class shstore.Resumption
---@field done integer batches that each rank was given
---@field batch_size integer of those
---@field world integer
---@field offset integer units that were given before the first of them
---@field order? integer the digest of what the sampler chose
---@field cuts table<integer, integer> by turn, the items of a stream's sources that failed

---@param settings shstore.LoaderSettings
---@param entry table of IDENTITY
---@return number?
local function value_of(settings, entry)
  local value = settings[entry[1]]
  if entry.is_flag then
    return value and 1 or 0
  end
  return value
end

--- The start of an epoch.
---@param settings shstore.LoaderSettings
---@param epoch integer
---@return shstore.LoaderState
function state.new(settings, epoch)
  local saved = { version = VERSION, epoch = epoch, batch = 1 }
  for _, entry in ipairs(IDENTITY) do
    saved[entry[1]] = value_of(settings, entry)
  end
  return saved
end

--- A place inside an epoch.
---@param settings shstore.LoaderSettings
---@param epoch integer
---@param done integer
---@param plan shstore.Plan|shstore.Feed
---@return shstore.LoaderState
function state.within(settings, epoch, done, plan)
  local saved = state.new(settings, epoch)
  saved.batch, saved.offset = done + 1, plan.offset > 0 and plan.offset or nil
  saved.order = done + plan.offset > 0 and plan.order or nil
  for turn, items in pairs(settings.stream and plan:cuts_within(done) or {}) do
    saved.rank, saved["cut_" .. turn] = settings.rank, items
  end
  return saved
end

--- A checked copy.
---@param given any
---@return shstore.LoaderState
function state.check(given)
  if type(given) ~= "table" or type(given.version) ~= "number" then
    check.refuse(given, "resume", "a value from loader:state()")
  elseif given.version ~= 1 and given.version ~= VERSION then
    local problem = "resume has format version %s, and this shstore reads version %d"
    check.raise(problem, given.version, VERSION)
  end
  local saved = {}
  for key, value in pairs(given) do
    local is_count = key == "offset" or type(key) == "string" and key:find "^cut_%d+$"
    saved[key] = is_count and check.integer(value, "resume." .. key, 0) or value
  end
  check.integer(saved.epoch, "resume.epoch", 0)
  for _, key in ipairs { "batch", "batch_size", "world" } do
    check.integer(saved[key], "resume." .. key, 1)
  end
  check.type(saved.seed, "resume.seed", "number")
  return saved
end

---@param entry table of IDENTITY
---@param saved shstore.LoaderState
---@param settings shstore.LoaderSettings
---@return boolean
local function matters(entry, saved, settings)
  if entry[1] == "even" and (settings.stream or math.min(saved.world, settings.world) == 1) then
    return false
  end
  return saved.version >= entry.since and not (entry.is_elastic and settings.elastic)
end

---@param entry table of IDENTITY
---@param value any
---@return string
local function show(entry, value)
  if entry.is_flag and (value == 0 or value == 1) then
    return (tostring(value == 1))
  end
  return (tostring(value))
end

---@param saved shstore.LoaderState
---@param settings shstore.LoaderSettings
function state.check_fit(saved, settings)
  for _, entry in ipairs(IDENTITY) do
    local was, is = saved[entry[1]], value_of(settings, entry)
    if was ~= is and matters(entry, saved, settings) then
      local problem = entry.problem or "resume was saved with %s = %s, but this loader has %s"
      check.raise(problem, entry.name or entry[1], show(entry, was), show(entry, is))
    end
  end
end

---@param saved shstore.LoaderState
---@param rank integer
---@return shstore.Resumption
function state.resumption(saved, rank)
  local cuts = {}
  for key, items in pairs(saved.rank == rank and saved or {}) do
    local turn = tostring(key):match "^cut_(%d+)$"
    if turn then
      cuts[tonumber(turn)] = items
    end
  end
  return {
    done = saved.batch - 1,
    batch_size = saved.batch_size,
    world = saved.world,
    offset = saved.offset or 0,
    order = saved.order,
    cuts = cuts,
  }
end

return state
