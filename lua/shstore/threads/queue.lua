--- `threads.queue`: a bounded queue of calls, which any process can add to or run.
local check = require "shstore.check"
local class = require "shstore.threads.class"
local ids = require "shstore.threads.ids"
local policy = require "shstore.serializer.policy"
local serialization = require "shstore.threads.serialization"
local shstore = require "shstore"

---@class shstore.ThreadsQueue
---@field size integer
---@field serialize string the name of its serializer
---@field isfull 0|1
---@field isempty 0|1
---@field private channel shstore.Channel
---@field private label shstore.Strings the serializer's name and the channel's id
local Queue = class "threads.Queue"

function Queue:__index(key)
  if key == "isfull" then
    return #self.channel == self.size and 1 or 0
  elseif key == "isempty" then
    return #self.channel == 0 and 1 or 0
  end
  return Queue[key]
end

--- By id: { queue, count } for those that this process has retained.
local retained = {}

local function wrap(label, channel)
  local fields = { label = label, channel = channel, serialize = label[1] }
  fields.size = channel:capacity()
  return setmetatable(fields, Queue)
end

local function reopen(id)
  local label = ids.open("strings", id, "queue")
  return wrap(label, ids.open("channel", #label == 2 and tonumber(label[2]) or id, "queue"))
end

--- `Queue(size, serializer)` makes one, and `Queue(id)` reopens it.
---@param size_or_id integer
---@param serializer? string
---@return shstore.ThreadsQueue
function Queue.new(size_or_id, serializer)
  if serializer == nil then
    return reopen(size_or_id)
  end
  serialization.find(check.type(serializer, "serializer", "string"))
  local channel = shstore.channel(check.integer(size_or_id, "size", 1))
  return wrap(shstore.strings { serializer, tostring(ids.of(channel)) }, channel)
end

---@return integer
function Queue:id()
  return ids.of(self.label)
end

--- Keeps the queue, even if this object is collected, until a matching `free`.
function Queue:retain()
  local id = self:id()
  retained[id] = retained[id] or { queue = self, count = 0 }
  retained[id].count = retained[id].count + 1
end

function Queue:free()
  local id = self:id()
  local entry = retained[id]
  if entry then
    entry.count = entry.count - 1
    retained[id] = entry.count > 0 and entry or nil
  end
end

local function pack(...)
  return { n = select("#", ...), ... }
end

--- Waits for room, and queues the call `fn(...)`.
---@param fn function
---@param ... any
function Queue:addjob(fn, ...)
  check.type(fn, "fn", "function")
  local codec = serialization.find(self.serialize)
  assert(self.channel:send(policy.attach(codec.policy, pack(codec.wrap(fn, ...)))))
end

local function call(fn, ...)
  return fn(...)
end

--- Waits for a call, makes it, and gives its results.
---@return any ...
function Queue:dojob()
  local sent, problem = self.channel:receive()
  if not sent then
    check.raise("%s", problem)
  end
  return call(serialization.find(self.serialize).unwrap(unpack(sent, 1, sent.n)))
end

return Queue
