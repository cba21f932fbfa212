--- Topics: the latest values of some publishers, for any number of readers.
local native = require "shstore.native.topic"

---@class shstore.TopicOptions: shstore.ObjectOptions
---@field keep? integer how many of the last values it keeps; the default is 1

---@class shstore.Topic: shstore.Object
--- Adds a value, and gives its number, from 1. It never waits for a reader.
---@field publish fun(self, value: any): integer
--- The newest value and its number. It takes nothing. Fails with "ENOENT" before the first.
---@field latest fun(self): any, integer|string, string?
--- Waits for the oldest kept value that this object has not received, and gives its number too.
---@field receive fun(self, timeout?: number): any, integer|string, string?
--- A descriptor that is readable whenever `receive(0)` may give something. Do not read or close it.
---@field fd fun(self): integer

native.metatable.__index.share = require("shstore.native.sharing").share

return { topic = native.new }
