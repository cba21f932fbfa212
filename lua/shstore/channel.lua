--- Channels: bounded queues of Lua values between any processes.
local native = require "shstore.native.channel"

---@alias shstore.ObjectMethod "heap"|"name"

---@class shstore.ObjectOptions: shstore.NameOptions
---@field shared? shstore.ObjectMethod where it is made; the default is "heap"

---@class shstore.Object what every shared object but a storage has
--- A handle for `shstore.open`. With "name", the object first moves to a name.
---@field share fun(self, how?: shstore.ObjectMethod, options?: shstore.NameOptions): string, ...
--- How it is shared.
---@field sharing fun(self): shstore.ObjectMethod
--- Lets go now instead of at collection. Other processes are unaffected.
---@field release fun<T>(self: T): T

---@class shstore.Channel: shstore.Object
--- Waits for room, and queues the value. Fails with "ETIMEDOUT", or "EPIPE" if it is closed.
---@field send fun(self, value: any, timeout?: number): shstore.Channel?, string?, string?
--- Waits for the oldest value. Fails with "ETIMEDOUT", or "EPIPE" if it is closed and empty.
---@field receive fun(self, timeout?: number): any, string?, string?
--- Refuses further sends in every process. What is queued can still be received.
---@field close fun(self): shstore.Channel
--- Whether any process has closed it.
---@field is_closed fun(self): boolean
--- How many messages it can hold.
---@field capacity fun(self): integer
--- A descriptor that is readable whenever `receive(0)` may give something. Do not read or close it.
---@field fd fun(self): integer
---@operator len: integer

native.metatable.__index.share = require("shstore.native.sharing").share

return { channel = native.new }
