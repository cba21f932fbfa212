--- A stream's list of sources: checking it, naming one, and telling one list from another.
local check = require "shstore.check"
local native = require "shstore.native.loader"
local strings = require "shstore.native.strings"

local sources = {}

local LONGEST_NAME, DEEPEST_SPELLING = 200, 3

--- A copy, so that what the user changes later cannot confuse names or states.
---@param given any
---@return any[]
function sources.check(given)
  local copy = {}
  if type(given) ~= "table" and debug.getmetatable(given) ~= strings.metatable then
    check.refuse(given, "sources", "a list")
  end
  for i = 1, #given do
    copy[i] = given[i]
    if copy[i] == nil then
      check.refuse(nil, ("sources[%d]"):format(i), "a source")
    end
  end
  for key in pairs(type(given) == "table" and given or {}) do
    if copy[key] == nil then
      check.refuse(key, "a key of sources", "a place in its list")
    end
  end
  return copy
end

--- Text for a value that is the same in every process.
---@param value any
---@param depth integer
---@return string
local function spell(value, depth)
  if type(value) == "string" or type(value) == "number" or type(value) == "boolean" then
    return tostring(value)
  elseif type(value) ~= "table" or depth == 0 then
    return type(value)
  end
  local parts = {}
  for key, item in next, value do
    parts[#parts + 1] = spell(key, 0) .. " = " .. spell(item, depth - 1)
  end
  table.sort(parts)
  return "{ " .. table.concat(parts, ", ") .. " }"
end

---@param list any[]
---@param source integer
---@return string
function sources.name(list, source)
  local text = spell(list[source], DEEPEST_SPELLING)
  text = #text > LONGEST_NAME and text:sub(1, LONGEST_NAME) .. "..." or text
  return ("source %d (%s)"):format(source, text)
end

---@param list any[]
---@param cut shstore.Cut
---@param epoch integer
---@return string
function sources.describe_cut(list, cut, epoch)
  local name = sources.name(list, cut.source)
  return ("%s failed at item %d (epoch %d): %s"):format(name, cut.items + 1, epoch, cut.message)
end

--- The length of the folder that every source starts with, if they are all paths.
---@param list any[]
---@return integer
local function common_folder(list)
  local folder = type(list[1]) == "string" and list[1]:match "^.*/" or ""
  for _, source in ipairs(list) do
    while folder ~= "" and (type(source) ~= "string" or source:sub(1, #folder) ~= folder) do
      folder = folder:sub(1, -2):match "^.*/" or ""
    end
  end
  return #folder
end

--- A number that changes with the sources and their order, but not when their folder is moved.
---@param list any[]
---@return integer
function sources.digest(list)
  local skipped, texts = common_folder(list), {}
  for i, source in ipairs(list) do
    texts[i] = spell(source, DEEPEST_SPELLING):sub(skipped + 1)
  end
  return (native.digest(table.concat(texts, "\n")))
end

return sources
