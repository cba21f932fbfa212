--- A batch of a stream's items, on its way from the reader through the caller to a worker.
---
--- Each item is copied as it is read, since an iterator may reuse its tables. Plain data is encoded
--- then, and only the worker decodes it, so the caller's time does not grow with the items.
local native_pool = require "shstore.native.pool"
local serializer = require "shstore.serializer"
local storage = require "shstore.storage"

local decode, encode, type = serializer.decode, serializer.encode, type

local payloads = {}

-- A larger message gets a storage of its own. A shuffle buffer of photographs then neither swells
-- the reader's Lua heap nor is copied again into batches.
local LARGE_BYTES = 8192
local DEEPEST_PLAIN = 8

--- An item as it waits in the reader.
---@class shstore.Entry
---@field body string|shstore.Storage|{ item: any, storages: shstore.Storage[] }
---@field source integer its place in `sources`
---@field number integer its place in that source

--- A source that failed.
---@class shstore.Cut
---@field turn integer how many sources this rank had begun in the epoch
---@field source integer
---@field items integer that it gave
---@field message string
---@field batch? integer with which the caller is to report it

---@class shstore.Payload
---@field count integer
---@field packed shstore.Storage an encoded `shstore.Packed`
---@field apart table<integer, shstore.Storage|{ item: any }> by row, the bodies that are no string
---@field storages shstore.Storage[] those in the items themselves
---@field cuts shstore.Cut[] what failed while it was read

---@class shstore.Packed
---@field messages (string|false)[] by row
---@field sources integer[]
---@field numbers integer[]

---@param value any
---@param depth integer
---@return boolean
local function is_plain(value, depth)
  local kind = type(value)
  if kind ~= "table" then
    return kind == "string" or kind == "number" or kind == "boolean"
  elseif depth == 0 or getmetatable(value) ~= nil then
    return false
  end
  for key, item in next, value do
    if type(key) ~= "string" and type(key) ~= "number" or not is_plain(item, depth - 1) then
      return false
    end
  end
  return true
end

---@param value any
---@param found shstore.Storage[]
---@param seen table<table, true>
---@return shstore.Storage[] found
local function find_storages(value, found, seen)
  if storage.is_storage(value) then
    found[#found + 1] = value
  elseif type(value) == "table" and not seen[value] and getmetatable(value) == nil then
    seen[value] = true
    for _, item in next, value do
      find_storages(item, found, seen)
    end
  end
  return found
end

--- Raises if the item cannot be sent.
---@param item any
---@param source integer
---@param number integer
---@return shstore.Entry
function payloads.enter(item, source, number)
  local body
  if is_plain(item, DEEPEST_PLAIN) then
    body = encode(item)
    body = #body < LARGE_BYTES and body or storage.from_buffer("uint8", body)
  else
    local copy = native_pool.copy("item", "argument", item)
    body = { item = copy, storages = find_storages(copy, {}, {}) }
  end
  return { body = body, source = source, number = number }
end

---@param storages shstore.Storage[]
local function release_all(storages)
  for i = 1, #storages do
    storages[i]:release()
  end
end

--- Lets go of entries that will not be sent.
---@param entries shstore.Entry[]
function payloads.drop(entries)
  for i = 1, #entries do
    local body = entries[i].body
    if type(body) == "table" then
      release_all(body.storages)
    elseif type(body) ~= "string" then
      body:release()
    end
  end
end

---@param entries shstore.Entry[]
---@param cuts shstore.Cut[]
---@return shstore.Payload
function payloads.pack(entries, cuts)
  local messages, sources, numbers, apart, storages = {}, {}, {}, {}, {}
  for row = 1, #entries do
    local entry = entries[row]
    local body = entry.body
    messages[row], sources[row], numbers[row] = false, entry.source, entry.number
    if type(body) == "string" then
      messages[row] = body
    elseif type(body) == "table" then
      apart[row] = { item = body.item }
      table.move(body.storages, 1, #body.storages, #storages + 1, storages)
    else
      apart[row] = body
    end
  end
  local packed = encode { messages = messages, sources = sources, numbers = numbers }
  packed = storage.from_buffer("uint8", packed)
  return { count = #entries, packed = packed, apart = apart, storages = storages, cuts = cuts }
end

---@param payload shstore.Payload
---@return shstore.Packed
function payloads.unpack(payload)
  return (assert(decode(payload.packed:bytes())))
end

--- A function that gives the item of each row.
---@param payload shstore.Payload
---@return fun(row: integer): any
function payloads.open(payload)
  local messages, apart = payloads.unpack(payload).messages, payload.apart
  return function(row)
    local body = apart[row]
    if type(body) == "table" then
      return body.item
    end
    local item, problem = decode(messages[row] or body:bytes())
    if item == nil then
      error(problem, 0)
    end
    return item
  end
end

--- Lets go of the encoded items. Repeatable.
---@param payload shstore.Payload
function payloads.release_messages(payload)
  payload.packed:release()
  for _, body in next, payload.apart do
    if type(body) ~= "table" then
      body:release()
    end
  end
end

--- Lets go of the items' own storages too. Repeatable.
---@param payload shstore.Payload
function payloads.release(payload)
  payloads.release_messages(payload)
  release_all(payload.storages)
end

return payloads
