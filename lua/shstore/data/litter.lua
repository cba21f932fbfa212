--- The files and folders that systems and editors leave among the data.
local litter = {}

local NAMES = {
  ["$RECYCLE.BIN"] = true,
  ["$Recycle.Bin"] = true,
  [".DS_Store"] = true,
  [".ipynb_checkpoints"] = true,
  ["@eaDir"] = true, -- Synology's thumbnails
  ["Desktop.ini"] = true,
  ["Icon\r"] = true,
  ["System Volume Information"] = true,
  ["Thumbs.db"] = true,
  ["__MACOSX"] = true,
  ["__pycache__"] = true,
  ["desktop.ini"] = true,
  ["ehthumbs.db"] = true,
  ["lost+found"] = true,
  ["thumbs.db"] = true,
}

-- Windows's mark on a downloaded file, which becomes a file of its own when copied to Linux.
local DOWNLOAD_MARK = "Zone.Identifier"

---@param name string with no slash
---@return boolean
function litter.is_litter(name)
  return NAMES[name] or name:sub(1, 2) == "._" or name:sub(-#DOWNLOAD_MARK) == DOWNLOAD_MARK
end

---@param name string with no slash
---@return boolean
function litter.is_hidden(name)
  return name:sub(1, 1) == "." or litter.is_litter(name)
end

--- Whether any litter has this ending, apart from what is hidden by a dot.
---@param ending string in lower case
---@return boolean
function litter.may_end_in(ending)
  for name in pairs(NAMES) do
    if name:sub(-#ending):lower() == ending then
      return true
    end
  end
  return DOWNLOAD_MARK:sub(-#ending):lower() == ending
end

--- Whether `test` holds for a member of an archive, or for any folder that it is in.
---@param path string
---@param test fun(name: string): boolean
---@return boolean
function litter.anywhere_in(path, test)
  for name in path:gmatch "[^/]+" do
    if name ~= "." and name ~= ".." and test(name) then
      return true
    end
  end
  return false
end

--- A member's name without the "./" of an archive that was made from inside its folder.
---@param path string
---@return string
function litter.trim(path)
  while path:sub(1, 2) == "./" do
    path = path:sub(3)
  end
  return path
end

return litter
