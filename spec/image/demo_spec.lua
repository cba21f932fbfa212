local image = require "shstore.image"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local DEMO = "examples/images/demo.lua"

describe(DEMO, function()
  it("saves a batch of a folder's images, and names the file that it cannot read", function()
    local folder, picture = support.tmpdir(), support.tmpdir() .. "/batch.png"
    support.start({ "mkdir", folder .. "/grey" }):get()
    local grey = pictures.jpeg(shstore.new("uint8", { 30, 40, 3 }):fill(99))
    for i = 1, 9 do
      support.write_file(("%s/grey/%d.jpg"):format(folder, i), i == 9 and grey:sub(1, -3) or grey)
    end
    local output = support.start(DEMO, { args = { folder, picture } }):get()
    assert.matches("9 images in 1 classes", output)
    assert.matches("skipped [^\n]*/grey/9.jpg: the JPEG is cut off", output)
    assert.matches("214 crops, %d+ a second", output)

    local sheet = assert(image.load(picture))
    assert.same({ 448, 1344, 3 }, sheet:shape())
    assert.equal(("\99"):rep(224 * 3), sheet:row(224):slice(1, 224):bytes())
  end)

  it("says so when the folder is missing", function()
    local outcome = support.run(DEMO, { args = { support.tmpdir() .. "/none", "unused.png" } })
    assert.equal(1, outcome.status)
    assert.matches("/none: .*No such file", outcome.stderr)
  end)
end)
