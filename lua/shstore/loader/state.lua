--- The stored form of a loader's place: see docs/formats/loader-state.md.
local check = require "shstore.check"

local state = {}

local VERSION = 1

-- What must be the same for a place to mean the same samples.
local IDENTITY = { "size", "batch_size", "seed", "world" }

---@class shstore.LoaderState
---@field version integer
---@field epoch integer
---@field batch integer the one to come next, from 1
---@field seed number
---@field size? integer
---@field batch_size integer
---@field world integer

---@param settings shstore.LoaderSettings
---@param epoch integer
---@param batch integer
---@return shstore.LoaderState
function state.new(settings, epoch, batch)
  local saved = { version = VERSION, epoch = epoch, batch = batch }
  for _, key in ipairs(IDENTITY) do
    saved[key] = settings[key]
  end
  return saved
end

---@param saved any
---@return shstore.LoaderState
function state.check(saved)
  if type(saved) ~= "table" or type(saved.version) ~= "number" then
    check.refuse(saved, "resume", "a value from loader:state()")
  elseif saved.version ~= VERSION then
    local problem = "resume has format version %s, and this shstore reads version %d"
    check.raise(problem, saved.version, VERSION)
  end
  check.integer(saved.epoch, "resume.epoch", 1)
  check.integer(saved.batch, "resume.batch", 1)
  check.type(saved.seed, "resume.seed", "number")
  return saved
end

---@param saved shstore.LoaderState
---@param settings shstore.LoaderSettings
function state.check_fit(saved, settings)
  for _, key in ipairs(IDENTITY) do
    if saved[key] ~= settings[key] then
      local problem = "resume was saved with %s = %s, but this loader has %s"
      check.raise(problem, key, tostring(saved[key]), tostring(settings[key]))
    end
  end
end

return state
