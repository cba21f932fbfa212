local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

--- Each sample as "label path", with the path relative to the root.
local function samples_of(root, options)
  local set, samples = assert(data.folder(root, options)), {}
  assert.equal(#set.paths, #set.labels)
  for i = 1, #set.paths do
    samples[i] = ("%d %s"):format(set.labels[i], set.paths[i]:sub(#root + 2))
  end
  return samples, set
end

local AWKWARD = {
  "b/x.jpg",
  "b/a/z.jpg",
  "b/a b/y.png",
  "b/a/deep/w.jpeg",
  "b/a.1/v.webp",
  "B/10.JPG",
  "B/9.Png",
  "B/notes.txt",
  "été 2/crème brûlée.JPEG",
  "été 2/z.jpg",
  "été 2/été.jpg",
  "loose.jpg",
}

describe("data.folder", function()
  it("gives sorted classes, and their files by folder and then by name", function()
    local samples, set = samples_of(helpers.tree(AWKWARD))
    assert.same({ "B", "b", "été 2" }, set.classes)
    assert.equal("int64", set.labels:type())
    assert.same({
      "1 B/10.JPG",
      "1 B/9.Png",
      "2 b/x.jpg",
      "2 b/a/z.jpg",
      "2 b/a b/y.png",
      "2 b/a.1/v.webp",
      "2 b/a/deep/w.jpeg",
      "3 été 2/crème brûlée.JPEG",
      "3 été 2/z.jpg",
      "3 été 2/été.jpg",
    }, samples)
  end)

  it("finds what torchvision's ImageFolder does, in its order", function()
    local root = helpers.tree(AWKWARD)
    helpers.shell(root, "ln -s b linked; ln -s ../B b/more; ln -s gone b/broken.jpg")
    local expected = helpers.python(
      root,
      [[
from torchvision.datasets import ImageFolder
for path, label in ImageFolder(".").samples:
    print(label + 1, path[2:])]]
    )
    assert.equal(expected, table.concat(samples_of(root), "\n") .. "\n")
  end)

  it("passes over hidden names and the litter of macOS, Windows and Jupyter", function()
    local root = helpers.tree {
      "cat/1.jpg",
      "cat/._1.jpg",
      "cat/.hidden.jpg",
      "cat/.DS_Store",
      "cat/Thumbs.db",
      "cat/1.jpg:Zone.Identifier",
      "cat/.ipynb_checkpoints/1-checkpoint.jpg",
      "cat/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg",
      ".ipynb_checkpoints/a.jpg",
      "__MACOSX/cat/._1.jpg",
      "$RECYCLE.BIN/old.jpg",
      "System Volume Information/guid",
    }
    assert.same({ "1 cat/1.jpg" }, (samples_of(root)))
    assert.same(
      { "1 cat/1.jpg" },
      (samples_of(root, { extensions = { "jpg", "db", "identifier" } }))
    )
  end)

  it("follows links, but not those that lead back to where it is", function()
    local top = helpers.tree { "train/cat/1.jpg", "elsewhere/2.jpg", "val/3.jpg" }
    helpers.shell(
      top,
      [[ln -s ../elsewhere train/dog; ln -s ../../elsewhere/2.jpg train/cat/2.jpg
        ln -s . train/cat/self; ln -s .. train/cat/up; ln -s ../.. train/cat/top; ln -s . train/all
        ln -s ../train/dog elsewhere/again; ln -s ../train elsewhere/back]]
    )
    assert.same({ "1 cat/1.jpg", "1 cat/2.jpg", "2 dog/2.jpg" }, (samples_of(top .. "/train")))
  end)

  it("takes extensions with or without their dot, in any case", function()
    local root = helpers.tree { "a/1.wav", "a/2.NII.GZ", "a/3.jpg", "a/4wav", "a/5.npy" }
    local samples = samples_of(root, { extensions = { "WAV", ".nii.gz", "*.npy" } })
    assert.same({ "1 a/1.wav", "1 a/2.NII.GZ", "1 a/5.npy" }, samples)
  end)

  it("gives the same paths with a slash after the root, which may be hidden", function()
    local root = helpers.tree { ".cache/a/1.jpg" } .. "/.cache"
    assert.equal(root .. "/a/1.jpg", assert(data.folder(root .. "/")).paths[1])
  end)

  it("names the folder that is missing, empty or no folder", function()
    local root = helpers.tree { "a/1.jpg", "b/1.txt" }
    support.assert_fails("ENOENT", "/none: cannot list", data.folder(root .. "/none"))
    support.assert_fails("ENOENT", "cannot list", data.folder "")
    support.assert_fails("ENOTDIR", "1.jpg: cannot list", data.folder(root .. "/a/1.jpg"))
    support.assert_fails("ENOENT", "/a: it has no class folders", data.folder(root .. "/a"))
    support.assert_fails(
      "ENOENT",
      "/b: this class has no file that ends in .jpg",
      data.folder(root)
    )
  end)

  it("fails rather than leave out a folder that it may not read", function()
    local root = helpers.tree { "a/1.jpg", "a/locked/2.jpg" }
    helpers.shell(root, "chmod 755 . a; chmod 0 a/locked")
    support.defer(function()
      helpers.shell(root, "chmod 700 a/locked")
    end)
    local is_root = require("spec.support.posix").C.getuid() == 0
    local child = support.fork(function()
      return select(2, data.folder ".")
    end, { cwd = root, uid = is_root and 65534 or nil })
    local message, code = child:get()
    assert.equal("EACCES", code)
    assert.matches("a/locked: cannot list", message)
  end)

  it("raises on misuse", function()
    assert.matches("path must be a string", support.error_of(data.folder))
    assert.matches("no zero byte", support.error_of(data.folder, "a\0b"))
    assert.matches("unknown option", support.error_of(data.folder, ".", { "jpg" }))
    assert.matches("extensions must be", support.error_of(data.folder, ".", { extensions = "jpg" }))
    assert.matches("extensions%[1%]", support.error_of(data.folder, ".", { extensions = { 1 } }))
  end)

  for _, start in ipairs(helpers.STARTS) do
    it("feeds a loader whose workers " .. start, function()
      local root = helpers.tree { "a/1.jpg", "b/2.jpg" }
      local set = assert(data.folder(root))
      local loader = shstore.loader {
        size = #set.paths,
        batch_size = 2,
        workers = 1,
        start = start,
        sample = function(index)
          return set.paths[index]:sub(#root + 2) .. " " .. set.labels[index]
        end,
      }
      assert.same({ "a/1.jpg 1", "b/2.jpg 2" }, (loader:epoch()()))
      loader:close()
    end)
  end
end)
