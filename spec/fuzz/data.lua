--- What must hold for any file that is given to shstore.data. data.c calls it with each input.
local data = require "shstore.data"
local formats = require "spec.data.formats"
local live_bytes = require("spec.support.outcomes").live_bytes
local shstore = require "shstore"

local path = ...

local CODES = { EBADMSG = true, EOPNOTSUPP = true, EPROTONOSUPPORT = true }

jit.off() -- compiled code calls no hook

local function assert_names_file(message)
  assert(message:sub(1, #path + 2) == path .. ": ", message)
end

--- Reading and mapping must agree, and the tensors cannot have more bytes than the file.
local function check_safetensors(storages, size)
  local mapped = assert(data.load(path, { mode = "read" }))
  for name, storage in pairs(storages) do
    assert(storage:type() == mapped[name]:type() and storage:bytes() == mapped[name]:bytes())
    assert(table.concat(storage:shape(), " ") == table.concat(mapped[name]:shape(), " "))
    size = size - storage:nbytes()
  end
  assert(size >= 10)
end

local function check_load(bytes)
  local value, message, code = data.load(path)
  if value == nil then
    assert(CODES[code], message)
    assert_names_file(message)
  elseif bytes:find "^....%z%z%z%z{" and type(value) == "table" then
    check_safetensors(value, #bytes)
  elseif bytes:find "^%z%z" then
    assert(4 + 4 * #value:shape() + value:nbytes() == #bytes)
  end
end

local function read_shard()
  for item in data.tar(path) do
    assert(item.__key__)
  end
end

local function check(bytes)
  local file = assert(io.open(path, "wb"))
  assert(file:write(bytes) and file:close())
  shstore.scope(check_load, bytes)
  if #bytes >= 512 then
    local ok, message = pcall(read_shard)
    assert_names_file(ok and path .. ": " or message)
  end
end

--- An input that starts with "{" is a safetensors header, a newline and the data. So a mutation may
--- change the header's length and still be read.
return function(bytes)
  local json, rest = bytes:match "^({[^\n]*)\n(.*)"
  check(json and formats.safetensors(json, rest, #rest % 2) or bytes)
  -- A scope leaves to the collector what that has already found.
  assert(shstore.stats().live_bytes == 0 or live_bytes() == 0)
end
