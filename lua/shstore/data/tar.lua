--- WebDataset shards: tar archives in which neighbours with one stem make up an item.
local failure = require "shstore.data.failure"
local litter = require "shstore.data.litter"
local native = require "shstore.data.native"

local tar = {}

--- All that an iterator carries with it, so that it can be sent.
---@class shstore.data.Shard
---@field path string
---@field given integer how many items
---@field ended? boolean
---@field problem? string what ended it, if not its end

--- A shard as one process has it open, with the header of the next item's first member read.
---@class shstore.data.Cursor
---@field reader table
---@field name? string nil at the end
---@field key string
---@field extension string
---@field kind string
---@field passed_over? string the first file that belongs to no item

---@type table<shstore.data.Shard, shstore.data.Cursor>
local cursors = setmetatable({}, { __mode = "k" })

--- Names such as `__meta__` are WebDataset's notes about the shard.
---@param name string
---@return boolean
local function is_hidden(name)
  return litter.is_hidden(name) or name:find "^__.*__$" ~= nil
end

--- Moves to the next member that belongs to an item. Its extension starts at the first dot of the
--- file's own name.
---@param cursor shstore.data.Cursor
local function advance(cursor)
  while true do
    local name, kind = failure.unless(cursor.reader:next())
    if not name then
      cursor.name = nil
      return
    end
    name = litter.trim(name)
    local dot = kind ~= "other" and name:find "%.[^/]*$"
    if dot and not litter.anywhere_in(name, is_hidden) then
      cursor.name, cursor.kind = name, kind
      cursor.key, cursor.extension = name:sub(1, dot - 1), name:sub(dot + 1):lower()
      return
    elseif kind == "file" then
      cursor.passed_over = cursor.passed_over or name
    end
  end
end

---@param cursor shstore.data.Cursor
---@return string
local function read_member(cursor)
  if cursor.kind == "link" then
    local problem = "%s is a link: make the shard with tar --dereference --hard-dereference"
    failure.raise("EOPNOTSUPP", problem, cursor.name)
  end
  local bytes, message, code = cursor.reader:read()
  return bytes or failure.raise(code, "%s: %s", cursor.name, message)
end

--- An item is whole only when the header after it has been read, so a cut never gives half of one.
---@param cursor shstore.data.Cursor
---@return table<string, string>?
local function read_item(cursor)
  if not cursor.name then
    return nil
  end
  local item = { __key__ = cursor.key }
  repeat
    if item[cursor.extension] then
      failure.raise("EBADMSG", "%s: its item has a second .%s", cursor.name, cursor.extension)
    end
    item[cursor.extension] = read_member(cursor)
    advance(cursor)
  until not cursor.name or cursor.key ~= item.__key__
  return item
end

---@param shard shstore.data.Shard
local function close(shard)
  if cursors[shard] then
    cursors[shard].reader:close()
    cursors[shard] = nil
  end
end

--- Opens the shard, unless this process has, and reads past the items that were given elsewhere.
---@param shard shstore.data.Shard
---@return shstore.data.Cursor
local function open(shard)
  if cursors[shard] and not cursors[shard].reader:is_inherited() then
    return cursors[shard]
  end
  close(shard)
  local cursor = { reader = failure.unless(native.open_tar(shard.path)) }
  cursors[shard] = cursor
  advance(cursor)
  if not cursor.name and cursor.passed_over then
    local problem = "it has no items: its files, such as %s, are hidden or have no extension"
    failure.raise("EINVAL", problem, cursor.passed_over)
  end
  for _ = 1, shard.given do
    read_item(cursor)
  end
  return cursor
end

--- Calls `fn(shard)`. After any error the file is closed. A fault in the file is raised again by
--- every later call; after another error, such as Ctrl-C, the next call finds its place again.
---@param shard shstore.data.Shard
---@param fn function
---@return any
local function attempt(shard, fn)
  if not shard.problem then
    local ok, result, message = pcall(failure.catch, shard.path, fn, shard)
    if ok and not message then
      return result
    end
    shard.problem = message
    close(shard)
    if not ok then
      error(result, 0)
    end
  end
  error(shard.problem, 0)
end

---@param shard shstore.data.Shard
---@return table<string, string>?
local function take(shard)
  local item = read_item(open(shard))
  if item then
    shard.given = shard.given + 1
  else
    shard.ended = true
    close(shard)
  end
  return item
end

---@param shard shstore.data.Shard
---@return table<string, string>?
function tar.next_item(shard)
  return not shard.ended and attempt(shard, take) or nil
end

---@param path string
---@return fun(): table<string, string>?
function tar.items(path)
  local shard = { path = failure.check_path(path), given = 0 }
  attempt(shard, open)
  return function()
    return tar.next_item(shard)
  end
end

return tar
