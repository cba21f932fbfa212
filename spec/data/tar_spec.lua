local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local function items_of(path)
  local items = {}
  for item in data.tar(path) do
    items[#items + 1] = item
  end
  return items
end

--- The keys that come before the error, and the error.
local function read_until_error(path)
  local keys = {}
  local problem = support.error_of(function()
    for item in data.tar(path) do
      keys[#keys + 1] = item.__key__
    end
  end)
  assert.equal(path .. ": ", problem:sub(1, #path + 2))
  return table.concat(keys, " "), problem
end

--- A shard of these files in this order.
local function shard_of(names, contents, options)
  local directory = helpers.tree(names, contents)
  helpers.shell(directory, ('tar -cf .shard %s -- "$@"'):format(options or ""), unpack(names))
  return directory .. "/.shard"
end

local NAMES = { "a.cls", "a.jpg", "b.cls", "b.jpg", "c.cls", "c.jpg" }
-- Sizes on both sides of the reader's block.
local CONTENTS =
  { ["a.jpg"] = helpers.noise(200000), ["b.jpg"] = helpers.noise(600001), ["c.jpg"] = "" }
local ITEMS = {
  { __key__ = "a", cls = "a.cls", jpg = CONTENTS["a.jpg"] },
  { __key__ = "b", cls = "b.cls", jpg = CONTENTS["b.jpg"] },
  { __key__ = "c", cls = "c.cls", jpg = "" },
}

describe("data.tar", function()
  it("makes an item of each run of members with one stem", function()
    assert.same(ITEMS, items_of(shard_of(NAMES, CONTENTS)))
    assert.same({
      { __key__ = "v1.2/x", jpg = "v1.2/x.JPG", ["seg.png"] = "v1.2/x.seg.png" },
      { __key__ = "v1.3/x", jpg = "v1.3/x.jpg" },
    }, items_of(shard_of { "v1.2/x.JPG", "v1.2/README", "v1.2/x.seg.png", "v1.3/x.jpg" }))
  end)

  for _, program in ipairs { "gzip", "bzip2", "xz", "zstd", "lz4" } do
    it("reads a shard compressed by " .. program .. ", and notices a cut or damage", function()
      support.require_program(program)
      local path = shard_of(NAMES, CONTENTS, ("-I '%s -1'"):format(program))
      assert.same(ITEMS, items_of(path))
      local bytes = support.read_file(path)
      for _, spoilt in ipairs {
        bytes:sub(1, #bytes / 2),
        bytes:sub(1, -2),
        helpers.patch(bytes, math.floor(#bytes * 0.1), "spoilt"),
      } do
        local _, problem = read_until_error(helpers.file_of(spoilt))
        assert(problem:find "truncated" or problem:find "damaged", problem)
      end
    end)
  end

  for _, format in ipairs { "gnu", "pax", "ustar" } do
    it("gives the same for a whole folder with long names and litter, as " .. format, function()
      local key = ("long folder "):rep(8) .. "/" .. ("é"):rep(40)
      local directory = helpers.tree {
        key .. ".jpg",
        key .. ".jpg:Zone.Identifier",
        key .. ".txt",
        "._a.jpg",
        ".DS_Store",
        "a.jpg",
        "Thumbs.db",
        "desktop.ini",
        "__MACOSX/a.jpg",
        "__meta__/stats.json",
        "sub.dir/.ipynb_checkpoints/a-checkpoint.jpg",
      }
      local path = support.tmpdir() .. "/shard.tar"
      helpers.shell(directory, 'LC_ALL=C.UTF-8 tar -cf "$1" --sort=name -H "$2" .', path, format)
      assert.equal("C", os.setlocale(nil, "ctype"))
      assert.same({
        { __key__ = "a", jpg = "a.jpg" },
        { __key__ = key, jpg = key .. ".jpg", txt = key .. ".txt" },
      }, items_of(path))
    end)
  end

  it("keeps a name that is not UTF-8", function()
    for _, format in ipairs { "gnu", "pax" } do
      assert.equal(
        "caf\233",
        items_of(shard_of({ "caf\233.jpg" }, nil, "-H " .. format))[1].__key__
      )
    end
  end)

  it("fills the holes of a sparse member", function()
    local directory = support.tmpdir()
    helpers.shell(
      directory,
      "truncate -s 99K a.bin; echo middle >>a.bin; truncate -s 300K a.bin; tar -Scf s.tar a.bin"
    )
    assert(items_of(directory .. "/s.tar")[1].bin == support.read_file(directory .. "/a.bin"))
  end)

  it("reads shards that were joined, one from a pipe, and an empty one", function()
    local first, second = shard_of { "a.txt" }, shard_of { "b.txt" }
    local joined = helpers.file_of(support.read_file(first) .. support.read_file(second))
    assert.equal(2, #items_of(joined))
    local fifo = support.tmpdir() .. "/fifo"
    helpers.shell("/", 'mkfifo "$1"', fifo)
    local writer = support.start { "cp", shard_of(NAMES, CONTENTS), fifo }
    local next_item = data.tar(fifo)
    local elsewhere = support.fork(function()
      return support.error_of(next_item)
    end)
    assert.matches("fifo: this is not a regular file", elsewhere:get())
    assert.same(ITEMS, { next_item(), next_item(), next_item(), next_item() })
    writer:get()
    assert.same({}, items_of(helpers.file_of(("\0"):rep(10240))))
  end)

  it("gives only whole items before a cut, wherever that is, and then raises", function()
    local bytes, path = support.read_file(shard_of(NAMES)), support.tmpdir() .. "/cut.tar"
    -- Each member takes 1,024 bytes, and an item is known to be whole after the next header.
    for length = 512, 6 * 1024 + 256, 256 do
      local keys, problem = read_until_error(support.write_file(path, bytes:sub(1, length)))
      assert.equal(length >= 4608 and "a b" or length >= 2560 and "a" or "", keys)
      assert.matches("truncated", problem)
    end
  end)

  it("raises at a damaged or zeroed header, and again if it is called again", function()
    local bytes = support.read_file(shard_of(NAMES))
    for _, new in ipairs { "x", ("\0"):rep(512) } do
      local path = helpers.file_of(helpers.patch(bytes, 3 * 1024 + 1, new))
      local next_item = data.tar(path)
      assert.equal("a", next_item().__key__)
      assert.matches("damaged", support.error_of(next_item))
      assert.matches("damaged", support.error_of(next_item))
    end
  end)

  it("refuses a member that is larger than the file, or than a string, unread", function()
    local directory = support.tmpdir()
    helpers.shell(
      directory,
      [[truncate -s 3G big.bin; tar -cf - big.bin | head -c 4096 >cut.tar
        cp cut.tar whole.tar; truncate -s 4G whole.tar]]
    )
    assert.matches(
      "big.bin: truncated: the header promises 3221225472 bytes, but it is cut off after 3584",
      select(2, read_until_error(directory .. "/cut.tar"))
    )
    assert.matches("limit of a string", select(2, read_until_error(directory .. "/whole.tar")))
  end)

  it("names what else is wrong", function()
    local directory = helpers.tree { "a.jpg", "a.JPG", ".cache/b.jpg" }
    helpers.shell(
      directory,
      [[ln a.jpg b.jpg; ln -s a.jpg c.jpg; tar -cf hard.tar a.jpg b.jpg; tar -cf soft.tar c.jpg
        tar -cf twice.tar a.jpg a.JPG; tar -cf hidden.tar .cache; seq 1000 >text; : >empty]]
    )
    for name, cause in pairs {
      ["hard.tar"] = "b.jpg is a link",
      ["soft.tar"] = "c.jpg is a link",
      ["twice.tar"] = "a.JPG: its item has a second .jpg",
      ["hidden.tar"] = "no items: its files, such as .cache/b.jpg, are hidden",
      text = "not a tar archive",
      empty = "not a tar archive",
      none = "No such file",
      [".cache"] = "Is a directory",
    } do
      assert.matches(cause, select(2, read_until_error(directory .. "/" .. name)))
    end
    assert.matches("path must be a string", support.error_of(data.tar))
  end)

  it("closes its file at the end or at an error, without a collection", function()
    local path = shard_of(NAMES)
    local cut, text = helpers.file_of(support.read_file(path):sub(1, 3000)), helpers.file_of "text"
    local before = support.count_descriptors()
    collectgarbage "stop"
    support.defer(function()
      collectgarbage "restart"
    end)
    items_of(path)
    read_until_error(cut)
    read_until_error(text)
    assert.equal(before, support.count_descriptors())
  end)

  it("does not run out of descriptors when iterators are dropped", function()
    local path = shard_of(NAMES)
    local child = support.fork(function()
      local ballast = ("x"):rep(2 ^ 26) -- so that the collector is in no hurry
      for _ = 1, 200 do
        assert(data.tar(path)().__key__ == "a")
      end
      return #ballast
    end, { limits = { nofile = 40 } })
    assert.equal(2 ^ 26, child:get())
  end)

  it("goes on by itself in a forked child", function()
    local next_item = data.tar(shard_of(NAMES, CONTENTS))
    next_item()
    local child = support.fork(function()
      return next_item().__key__ .. next_item().__key__
    end)
    assert.equal("bc", child:get())
    assert.same({ ITEMS[2], ITEMS[3] }, { next_item(), next_item(), next_item(), next_item() })
  end)

  for _, start in ipairs(helpers.STARTS) do
    it("is sent, and so is its iterator, to workers that " .. start, function()
      local path, pool = shard_of(NAMES), shstore.pool { workers = 1, start = start }
      local next_item = data.tar(path)
      next_item()
      local keys = pool:call(function(open)
        return open(path)().__key__ .. next_item().__key__ .. next_item().__key__
      end, data.tar)
      pool:close()
      assert.equal("abc", keys)
    end)
  end

  it("reads what webdataset writes, as webdataset reads it", function()
    local directory = support.tmpdir()
    local expected = helpers.python(
      directory,
      [[
import webdataset
with webdataset.TarWriter("s.tar.gz") as shard:
    for key in "a", "v1.0/été", "n" * 200:
        shard.write({"__key__": key, "cls": len(key), "seg.PNG": key.encode() * 9, "json": [1]})
with open("s.tar.gz", "rb") as file:
    files = webdataset.tariterators.tar_file_expander([{"url": "", "stream": file}])
    for item in webdataset.tariterators.group_by_keys(files):
        print(item["__key__"], *(item[name].decode() for name in ("cls", "seg.png", "json")))]]
    )
    local lines = {}
    for i, item in ipairs(items_of(directory .. "/s.tar.gz")) do
      lines[i] = table.concat({ item.__key__, item.cls, item["seg.png"], item.json }, " ") .. "\n"
    end
    assert.equal(3, #lines)
    assert.equal(expected, table.concat(lines))
  end)
end)
