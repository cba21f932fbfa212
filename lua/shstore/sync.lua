--- Mutexes and conditions.
local native = require "shstore.native.sync"
local share = require("shstore.native.sharing").share

---@class shstore.Mutex: shstore.Object
---@field lock fun(self, timeout?: number): true?, string?, string?
---@field unlock fun(self): shstore.Mutex
---@field with fun(self, fn: function, ...): ...
local mutex = native.mutex_metatable.__index

---@class shstore.Condition: shstore.Object
---@field wait fun(self, mutex: shstore.Mutex, timeout?: number): true?, string?, string?
---@field signal fun(self): shstore.Condition
---@field broadcast fun(self): shstore.Condition
local condition = native.condition_metatable.__index

mutex.share, condition.share = share, share

return {
  ---@type fun(options?: shstore.ObjectOptions): shstore.Mutex
  mutex = native.mutex,
  ---@type fun(options?: shstore.ObjectOptions): shstore.Condition
  condition = native.condition,
}
