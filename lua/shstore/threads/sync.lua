--- `threads.Mutex`, `threads.Condition` and `threads.safe`.
local check = require "shstore.check"
local class = require "shstore.threads.class"
local guard = require "shstore.native.guard"
local ids = require "shstore.threads.ids"
local shstore = require "shstore"

---@class shstore.ThreadsMutex
---@field object shstore.Mutex
local Mutex = class "threads.Mutex"

---@class shstore.ThreadsCondition
---@field object shstore.Condition
local Condition = class "threads.Condition"

--- The objects that were made here, as against reopened or received.
local originals = setmetatable({}, { __mode = "k" })
--- Originals whose id has been asked for. A program may keep only the id, so they last until
--- `free`.
local published = {} -- luacheck: ignore 241

local function make(Class, kind, id)
  local self =
    setmetatable({ object = id == nil and shstore[kind]() or ids.open(kind, id, kind) }, Class)
  originals[self] = id == nil or nil
  return self
end

---@return integer
local function publish(self)
  published[self] = originals[self]
  return ids.of(self.object)
end

local function check_mutex(mutex)
  if getmetatable(mutex) ~= Mutex then
    check.refuse(mutex, "mutex", "a threads.Mutex")
  end
  return mutex
end

---@param id? integer reopens that mutex
---@return shstore.ThreadsMutex
function Mutex.new(id)
  return make(Mutex, "mutex", id)
end

Mutex.id = publish

--- If the owner died, this takes the mutex and says nothing: the owner's pool reports the death.
function Mutex:lock()
  self.object:lock()
end

function Mutex:unlock()
  self.object:unlock()
end

function Mutex:free()
  published[self] = nil
  -- A locked mutex would keep itself alive for good.
  if originals[self] then
    guard.try(self.object.unlock, self.object)
  end
end

---@param id? integer reopens that condition
---@return shstore.ThreadsCondition
function Condition.new(id)
  return make(Condition, "condition", id)
end

Condition.id = publish

---@param mutex shstore.ThreadsMutex
function Condition:wait(mutex)
  self.object:wait(check_mutex(mutex).object)
end

function Condition:signal()
  self.object:signal()
end

function Condition:free()
  published[self] = nil
end

--- `turn` records the locking and the unlocking as they happen, so this can be repeated.
local function unlock_and_return(mutex, turn, returned, ...)
  if turn.has_locked and not turn.has_unlocked then
    guard.commit_call(turn, "has_unlocked", function()
      return mutex:unlock()
    end)
  end
  if not returned then
    error((...), 0)
  end
  return ...
end

local function call_locked(mutex, turn, fn, ...)
  guard.commit_call(turn, "has_locked", function()
    return mutex:lock()
  end)
  return unlock_and_return(mutex, turn, pcall(fn, ...))
end

--- A function that can be sent, and calls `fn` with the mutex locked.
---@param fn function
---@param mutex? shstore.ThreadsMutex the default is one of its own
---@return function
local function safe(fn, mutex)
  check.type(fn, "fn", "function")
  local lock = mutex == nil and shstore.mutex() or check_mutex(mutex).object
  return function(...)
    -- The outer call unlocks if an error such as Ctrl-C's kept the inner one from it.
    local turn = { has_locked = false, has_unlocked = false }
    return unlock_and_return(lock, turn, pcall(call_locked, lock, turn, fn, ...))
  end
end

return { Mutex = Mutex, Condition = Condition, safe = safe }
