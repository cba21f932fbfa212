local markdown = require "spec.support.markdown"
local shstore = require "shstore"
local support = require "spec.support"

describe("the first program of the loader's guide", function()
  it("runs as it is written, beside a folder of images", function()
    local has_add_ons, image = pcall(function()
      return require "shstore.data" and require "shstore.image"
    end)
    if not has_add_ons then
      pending "the add-ons were not built"
    end
    local directory = support.tmpdir()
    for _, class in ipairs { "cat", "dog" } do
      support.start({ "mkdir", "-p", directory .. "/train/" .. class }):get()
      for i = 1, 35 do
        local path = ("%s/train/%s/%d.png"):format(directory, class, i)
        assert(image.save(path, shstore.new("uint8", { 20 + i, 30, 3 }):fill(i)))
      end
    end
    local code = markdown.blocks("docs/data-loading.md")[1].code
    local output =
      support.start(support.write_file(directory .. "/train.lua", code), { cwd = directory }):get()
    local batches = {}
    for epoch, rows, shape in output:gmatch "(%d)\t(%d+)\t[^\n]-(%d+) ?x ?3 ?x ?224 ?x ?224" do
      table.insert(batches, table.concat({ epoch, rows, shape }, " "))
    end
    assert.same({ "1 64 64", "1 6 6", "2 64 64", "2 6 6" }, batches)
  end)
end)
