--- WebDataset shards: tar archives in which neighbours with one stem make up an item.
local failure = require "shstore.data.failure"
local litter = require "shstore.data.litter"
local native = require "shstore.data.native"

local tar = {}

--- All that an iterator carries with it, so that it can be sent.
---@class shstore.data.Shard
---@field path string
---@field given integer how many items
---@field has_begun? boolean
---@field has_ended? boolean

--- A shard as one process has it open, with the header of the next item's first member read.
---@class shstore.data.Cursor
---@field reader table
---@field items? integer how many it has read; nil while it is reading one
---@field name? string nil at the end
---@field key? string
---@field extension? string
---@field kind? string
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
  local cursor = cursors[shard]
  cursors[shard] = nil
  if cursor then
    cursor.reader:close()
  end
end

--- Gives a cursor just after the items that were given. It opens the file and reads past them if
--- that was done in another process, or if an error has left the cursor somewhere else.
---@param shard shstore.data.Shard
---@return shstore.data.Cursor
local function find_place(shard)
  local cursor = cursors[shard]
  if cursor and cursor.items == shard.given and not cursor.reader:is_inherited() then
    return cursor
  end
  close(shard)
  if shard.has_begun then
    failure.unless(native.measure(shard.path)) -- a pipe cannot be read again
  end
  cursor = { reader = failure.unless(native.open_tar(shard.path)) }
  cursors[shard], shard.has_begun = cursor, true
  advance(cursor)
  if not cursor.name and cursor.passed_over then
    local problem = "it has no items: its files, such as %s, are hidden or have no extension"
    failure.raise("EINVAL", problem, cursor.passed_over)
  end
  for _ = 1, shard.given do
    read_item(cursor)
  end
  cursor.items = shard.given
  return cursor
end

--- Gives the result of `fn(shard)`, or closes the file and raises its failure.
---@param shard shstore.data.Shard
---@param fn function
---@return any
local function attempt(shard, fn)
  local result, message = failure.catch(shard.path, fn, shard)
  if message then
    close(shard)
    error(message, 0)
  end
  return result
end

---@param shard shstore.data.Shard
---@return table<string, string>?
local function take(shard)
  local cursor = find_place(shard)
  cursor.items = nil
  local item = read_item(cursor)
  cursor.items = shard.given + 1
  return item
end

---@param shard shstore.data.Shard
---@return table<string, string>?
function tar.next_item(shard)
  local item = not shard.has_ended and attempt(shard, take)
  if item then
    return native.commit(shard, "given", shard.given + 1, item)
  end
  shard.has_ended = true
  close(shard)
  return nil
end

---@param path string
---@return fun(): table<string, string>?
function tar.items(path)
  local shard = { path = failure.check_path(path), given = 0 }
  attempt(shard, find_place)
  return function()
    return tar.next_item(shard)
  end
end

return tar
