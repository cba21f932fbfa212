--- Dictionaries: hash tables that any processes share.
---
--- Calls with plain keys and values go through the FFI, so that LuaJIT compiles them into the
--- caller's loop. They leave the rest, errors included, to the native method of the same name.
local barrier = require "shstore.luajit.barrier"
local ffi = require "ffi"
local hot = require "shstore.native.dict_hot"
local native = require "shstore.native.dict"

local getmetatable, to_string, type = getmetatable, ffi.string, type
local hot_get, hot_set, hot_incr, hot_count = hot.get, hot.set, hot.incr, hot.count
local metatable = native.metatable

---@class shstore.DictOptions: shstore.ObjectOptions
---@field bytes? integer the room that it has by name, 16 MiB by default; on the heap it grows

---@alias shstore.Key string|number|boolean

---@class shstore.Dict: shstore.Object
--- An iterator that gives each key that is there throughout exactly once, with its value.
---@field pairs fun(self): (fun(): shstore.Key, any), shstore.Dict
--- Removes every key.
---@field clear fun(self): shstore.Dict
---@operator len: integer
local Dict = metatable.__index

metatable.__index.share = require("shstore.native.sharing").share

local general = {
  get = rawget(Dict, "get"),
  set = rawget(Dict, "set"),
  add = rawget(Dict, "add"),
  incr = rawget(Dict, "incr"),
  length = rawget(metatable, "__len"),
}

-- The outcomes of csrc/lua/ipc/dict_hot.c, and the kinds of csrc/ipc/dict.h.
local DONE, ABSENT, PRESENT, NUMBER, YES, NO, LEFT = -1, -2, -3, -4, -5, -6, -7
local KIND_NIL, KIND_STRING, KIND_NUMBER, KIND_BOOLEAN = 0, 1, 2, 3

local BUFFER_BYTES = 16384
local buffer = ffi.new("double[?]", BUFFER_BYTES / 8)

---@param value any
---@return boolean
local function is_dict(value)
  return type(value) == "userdata" and getmetatable(value) == metatable
end

--- A key as the FFI takes it: its text and length, or nil and its number. Nothing if the call is
--- left to the native method.
---@param self any
---@param key any
---@return string?, number?
local function split(self, key)
  barrier() -- so that the last result has been read from the buffer
  if is_dict(self) then
    if type(key) == "string" then
      return key, #key
    elseif type(key) == "number" then
      return nil, key
    end
  end
end

--- Seconds, or 0 for none. Nil if it is not valid.
---@param ttl any
---@return number?
local function seconds_of(ttl)
  return ttl == nil and 0 or type(ttl) == "number" and ttl > 0 and ttl or nil
end

--- Gives one result, or a failure. A tail call to a native method would keep a trace from going on.
local function pass_on(result, message, code)
  if message then
    return result, message, code
  end
  return result
end

--- The key's value, or nil if it is absent or has expired.
---@param key shstore.Key
---@return any value
---@return string? message if the value cannot be read, as when one of its storages has gone
---@return string? code
function Dict:get(key)
  local text, number = split(self, key)
  local outcome = number and hot_get(self, text, number, buffer, BUFFER_BYTES) or LEFT
  if outcome >= 0 then
    return (to_string(buffer, outcome))
  elseif outcome == NUMBER then
    return buffer[0]
  elseif outcome == ABSENT then
    return nil
  elseif outcome == YES or outcome == NO then
    return outcome == YES
  end
  return pass_on(general.get(self, key))
end

---@param only_if_absent boolean
---@return integer outcome
local function write(self, key, value, ttl, only_if_absent)
  local text, number = split(self, key)
  local seconds, kind = seconds_of(ttl), type(value)
  local outcome = LEFT
  if not (number and seconds) then
    return outcome
  elseif kind == "string" then
    outcome = hot_set(self, text, number, KIND_STRING, value, #value, seconds, only_if_absent)
  elseif kind == "number" then
    outcome = hot_set(self, text, number, KIND_NUMBER, nil, value, seconds, only_if_absent)
  elseif kind == "boolean" then
    local bit = value and 1 or 0
    outcome = hot_set(self, text, number, KIND_BOOLEAN, nil, bit, seconds, only_if_absent)
  elseif kind == "nil" and not only_if_absent then
    outcome = hot_set(self, text, number, KIND_NIL, nil, 0, seconds, false)
  end
  return outcome
end

--- Stores a copy of the value; its shared storages go by reference. Setting nil deletes. Fails with
--- "ENOSPC" when the dictionary is full.
---@param key shstore.Key
---@param value any
---@param ttl? number the seconds after which the key expires
---@return shstore.Dict? self
---@return string? message
---@return string? code
function Dict:set(key, value, ttl)
  if write(self, key, value, ttl, false) == DONE then
    return self
  end
  return pass_on(general.set(self, key, value, ttl))
end

--- As `set`, but only if the key is absent. Otherwise it fails with "EEXIST".
---@param key shstore.Key
---@param value any
---@param ttl? number the seconds after which the key expires
---@return shstore.Dict? self
---@return string? message
---@return string? code
function Dict:add(key, value, ttl)
  local outcome = write(self, key, value, ttl, true)
  if outcome == DONE then
    return self
  elseif outcome == PRESENT then
    return nil, native.KEY_EXISTS, "EEXIST"
  end
  return pass_on(general.add(self, key, value, ttl))
end

--- Adds to the key's number, from 0 if it is absent. Fails with "ENOSPC", or with "EINVAL" if the
--- value is not a number.
---@param key shstore.Key
---@param n? number 1 by default
---@param ttl? number the seconds after which the key expires, if this call makes it
---@return number? sum
---@return string? message
---@return string? code
function Dict:incr(key, n, ttl)
  local text, number = split(self, key)
  local seconds = seconds_of(ttl)
  if number and seconds and (n == nil or type(n) == "number") then
    if hot_incr(self, text, number, n or 1, seconds, buffer) == NUMBER then
      return buffer[0]
    end
  end
  return pass_on(general.incr(self, key, n, ttl))
end

function metatable.__len(self)
  local count = is_dict(self) and hot_count(self) or LEFT
  return count >= 0 and count or general.length(self)
end

return { dict = native.new }
