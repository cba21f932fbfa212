local markdown = require "spec.support.markdown"
local support = require "spec.support"

local PAGE = "docs/embedding.md"

local QUOTED = { c = true, cmake = true, ["lua fragment"] = true }

-- The one fragment that is in no example. spec/hosts/love_spec.lua runs it.
local SEEDING = 'require("love.math").setRandomSeed(math.random(2 ^ 31))'

local function unindented(text)
  return (("\n" .. text):gsub("\n +", "\n"))
end

-- An excerpt is from the example that the page last linked to.
local function source_of(block)
  local path, number = nil, 0
  for line in support.read_file(PAGE):gmatch "([^\n]*)\n" do
    number = number + 1
    path = number < block.line and line:match "%]%(%.%./(examples/[^)]+)%)" or path
  end
  return path
end

describe(PAGE, function()
  for _, block in ipairs(markdown.blocks(PAGE)) do
    if QUOTED[block.info] and not block.code:find(SEEDING, 1, true) then
      it("quotes an example at line " .. block.line, function()
        local path = assert(source_of(block), "no example is linked before it")
        local source = unindented(support.read_file(path))
        assert(source:find(unindented(block.code), 1, true), "it is not in " .. path)
      end)
    end
  end
end)
