--- Mutexes and conditions.
local native = require "shstore.native.sync"
local share = require("shstore.native.sharing").share

---@class shstore.Mutex: shstore.Object
--- Waits for the mutex. The second result is "EOWNERDEAD" if its last owner died holding it.
---@field lock fun(self, timeout?: number): true?, string?, string?
--- Raises unless this thread has the mutex.
---@field unlock fun(self): shstore.Mutex
--- Calls `fn(...)` with the mutex locked, and unlocks it even if `fn` raises.
---@field with fun(self, fn: function, ...): ...

---@class shstore.Condition: shstore.Object
--- Unlocks the mutex, waits for a later signal or broadcast, and locks it again.
---@field wait fun(self, mutex: shstore.Mutex, timeout?: number): true?, string?, string?
--- Releases one waiter, or rarely more.
---@field signal fun(self): shstore.Condition
--- Releases every waiter.
---@field broadcast fun(self): shstore.Condition

native.mutex_metatable.__index.share = share
native.condition_metatable.__index.share = share

return { mutex = native.mutex, condition = native.condition }
