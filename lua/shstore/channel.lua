--- Channels: bounded queues of Lua values between any processes.
local native = require "shstore.native.channel"

---@class shstore.ObjectOptions where a channel, mutex, condition or string list is made
---@field shared? "heap"|"name"
---@field name? string
---@field persist? boolean

---@class shstore.Object what channels, mutexes, conditions and string lists have in common
---@field share fun(self, method?: "heap"|"name", options?: table): string?, string?, string?
---@field sharing fun(self): "heap"|"name"
---@field release fun(self): self

---@class shstore.Channel: shstore.Object
---@field send fun(self, value: any, timeout?: number): shstore.Channel?, string?, string?
---@field receive fun(self, timeout?: number): any, string?, string?
---@field close fun(self): shstore.Channel
---@field is_closed fun(self): boolean
---@field capacity fun(self): integer
---@operator len: integer
local methods = native.metatable.__index

methods.share = require("shstore.native.sharing").share

return {
  ---@type fun(capacity?: integer, options?: shstore.ObjectOptions): shstore.Channel
  channel = native.new,
}
