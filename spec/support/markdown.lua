--- Finds the manual's pages and the code in them.
local files = require "spec.support.files"
local posix = require "spec.support.posix"

local markdown = {}

--- The paths of the Markdown files in a directory and below it.
---@return string[]
function markdown.pages(directory, found)
  found = found or {}
  for _, name in ipairs(posix.list(directory)) do
    local path = directory .. "/" .. name
    if name:find "%.md$" then
      found[#found + 1] = path
    else
      markdown.pages(path, found)
    end
  end
  return found
end

--- The fenced blocks of a page. `info` is what follows the opening fence.
---@return { info: string, line: integer, code: string }[]
function markdown.blocks(path)
  local blocks, open, number = {}, nil, 0
  for line in assert(files.read_file(path)):gmatch "([^\n]*)\n" do
    number = number + 1
    local info = line:match "^%s*```(.*)"
    if info and open then
      blocks[#blocks + 1], open = open, nil
    elseif info then
      open = { info = info, line = number, code = "" }
    elseif open then
      open.code = open.code .. line .. "\n"
    end
  end
  return blocks
end

--- The set of names by which links reach a page's headings.
---@return table<string, true>
function markdown.anchors(path)
  local anchors = {}
  for heading in ("\n" .. assert(files.read_file(path))):gmatch "\n#+ ([^\n]*)" do
    anchors[heading:lower():gsub("Ö", "ö"):gsub("[^%w\128-\255 _-]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

return markdown
