local markdown = require "spec.support.markdown"
local support = require "spec.support"

local CUDA_DOUBLE = support.build .. "/spec/cuda/libcudart-double.so"

-- By the word after ```lua: the environment that a block runs in, or nil and why it cannot run.
local SETTINGS = {
  [""] = function()
    return {}
  end,
  cuda = function()
    return support.read_file(CUDA_DOUBLE) and { SHSTORE_CUDART = CUDA_DOUBLE },
      "the CUDA headers are needed to build the test double"
  end,
  torch7 = function()
    return support.run('require "torch"').ok and {} or nil, "Torch7 is not installed"
  end,
}

describe("the manual", function()
  it("lists every page in the index above it", function()
    for _, page in ipairs(markdown.pages "docs") do
      local folder, name = page:match "^(docs/.*)/(.*)$"
      local is_nested = folder and name ~= "README.md"
      local index = is_nested and folder .. "/README.md" or "README.md"
      local link = "](" .. (is_nested and name or page) .. ")"
      assert(support.read_file(index):find(link, 1, true), index .. " does not list " .. page)
    end
  end)
end)

for _, page in ipairs(markdown.pages("docs", { "README.md" })) do
  describe(page, function()
    for _, block in ipairs(markdown.blocks(page)) do
      local kind = block.info:match "^lua *(.*)"
      if kind and kind ~= "fragment" then
        it("has a program that runs at line " .. block.line, function()
          local env, reason = assert(SETTINGS[kind], "unknown kind of block")()
          if not env then
            pending(reason)
          end
          local directory = support.tmpdir()
          local script = support.write_file(directory .. "/snippet.lua", block.code)
          support.start(script, { cwd = directory, env = env }):get()
        end)
      end
    end

    it("links only to files and headings that exist", function()
      local prose = support.read_file(page):gsub("```.-```", ""):gsub("`[^`\n]*`", "")
      for target, anchor in prose:gmatch "%]%(([^)#:]*)#?([^):]*)%)" do
        local path = target == "" and page or page:gsub("[^/]*$", "") .. target
        assert(io.open(path)):close()
        assert(anchor == "" or markdown.anchors(path)[anchor], path .. " has no #" .. anchor)
      end
    end)
  end)
end
