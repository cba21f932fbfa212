--- Objects of Torch7's classes, taken apart and rebuilt by the rules of its `File:writeObject`.
local shstore = require "shstore"
local torch = require "torch"

local objects = {}

-- A class's `write` gets a real memory file, since it may be written in C. Only the objects that it
-- nests are kept out of the bytes, so that they travel as they would anywhere else in the message.

local MemoryFile = torch.getmetatable "torch.MemoryFile"

--- By file: the objects that its bytes refer to by number.
local nested_in = setmetatable({}, { __mode = "k" })

local overrides = {}

function overrides:writeObject(value)
  local nested = nested_in[self]
  nested.n = nested.n + 1
  nested[nested.n] = value
  self:writeInt(nested.n)
end

function overrides:readObject()
  return nested_in[self][self:readInt()]
end

-- Torch7 takes a userdata for a file if that class is anywhere in its chain of metatables.
local NestingFile = setmetatable({
  __gc = rawget(MemoryFile, "__gc"),
  __index = function(_, key)
    return overrides[key] or MemoryFile[key]
  end,
}, MemoryFile)

local function open_file(bytes)
  local file = bytes and torch.MemoryFile(torch.CharStorage():string(bytes .. "\0"))
    or torch.MemoryFile()
  debug.setmetatable(file:binary(), NestingFile)
  nested_in[file] = { n = 0 }
  return file
end

local function close_file(file)
  local nested = nested_in[file]
  nested_in[file] = nil
  file:close()
  return nested
end

local function find_hook(name, hook)
  local class = torch.getmetatable(name)
  local found = class["__" .. hook] or class[hook]
  return type(found) == "function" and found or nil
end

local PLAIN = { boolean = true, number = true, string = true, table = true }

--- Like Torch7's own test, it does not look inside tables and Lua functions.
local function can_travel(value)
  local kind = type(value)
  if PLAIN[kind] or shstore.is_storage(value) then
    return true
  elseif kind == "function" and debug.getinfo(value, "S").what ~= "C" then
    return true
  end
  local name = torch.typename(value)
  if name then
    return torch.factory(name) ~= nil
  end
  local encoded, message = pcall(shstore.encode, value, { functions = true })
  return encoded and shstore.discard(message)
end

local function fields_of(object, name)
  local fields = {}
  for key, value in next, object do
    if can_travel(value) then
      fields[key] = value
    else
      local warning = "shstore: warning: field %s of a %s cannot be sent, and is left out\n"
      io.stderr:write(warning:format(tostring(key), name))
    end
  end
  return fields
end

local function write_to_file(object, write)
  local file = open_file()
  write(object, file)
  -- A memory file ends in a zero of its own.
  return file:storage():string():sub(1, -2), close_file(file)
end

---@param object any
---@param name string its `torch.typename`
---@return table head
---@return table body
function objects.pack(object, name)
  local write = torch.factory(name) and find_hook(name, "write")
  if write then
    local bytes, nested = write_to_file(object, write)
    return { "object", name, torch.version(object) or 0, bytes }, nested
  elseif type(object) ~= "table" or not torch.factory(name) then
    error(("Torch7 has no way to write a %s"):format(name), 0)
  end
  return { "object", name, torch.version(object) or 0 }, fields_of(object, name)
end

---@param name string
function objects.refuse_unknown(name)
  error(("unknown Torch class <%s>; require its module in this process first"):format(name), 0)
end

--- By object, between `create` and `fill`: its file and the version that wrote it.
local unread = setmetatable({}, { __mode = "k" })

--- Makes the object without calling `__init`.
---@param head table
---@return any
function objects.create(head)
  local name, version, bytes = head[2], head[3], head[4]
  local factory = torch.factory(name)
  if not factory then
    objects.refuse_unknown(name)
  end
  local read = find_hook(name, "read")
  local file = (bytes or read) and open_file(bytes or "")
  local object = factory(file)
  unread[object] = file and { file = file, read = read, version = version, is_fields = not bytes }
  return object
end

local function set_fields(object, fields)
  for key, value in pairs(fields) do
    object[key] = value
  end
end

---@param object any
---@param body table its fields, or the objects that its `write` nested
function objects.fill(object, body)
  local reading = unread[object]
  if not reading then
    return set_fields(object, body)
  end
  unread[object] = nil
  local file = reading.file
  -- A class may define only one of `read` and `write`. The other is then the default, which takes
  -- its fields as one object.
  if reading.is_fields then
    file:writeObject(body)
    file:seek(1)
  else
    nested_in[file] = body
  end
  if reading.read then
    reading.read(object, file, reading.version)
  else
    set_fields(object, file:readObject())
  end
  close_file(file)
end

return objects
