local support = require "spec.support"
local trial = require "spec.install.trial"

describe("LuaRocks installs a working library", function()
  local checkout, tree

  before_each(function()
    checkout, tree = trial.checkout(), support.tmpdir()
  end)

  local function luarocks(directory, arguments)
    support.require_program "luarocks"
    trial.shell(
      directory,
      'luarocks --lua-version=5.1 --tree="$TREE" ' .. arguments,
      { TREE = tree }
    )
  end

  local function assert_works_alone_and_goes_cleanly()
    support.remove_tree(checkout)
    trial.assert_works(tree)
    luarocks(tree, "remove shstore")
    assert.equal("./lib/luarocks/rocks-5.1/manifest\n", trial.files_in(tree))
  end

  -- Optimising is most of a build's time, so only the first spec does.
  local QUICKLY = "--deps-mode=none CFLAGS=-O0"

  it("with `luarocks make`", function()
    luarocks(checkout, "make rockspec/shstore-scm-1.rockspec")
    assert_works_alone_and_goes_cleanly()
  end)

  it("from a source rock", function()
    support.require_program "zip"
    local elsewhere = support.tmpdir()
    trial.shell(checkout, 'make rock; mv build/*.src.rock "$TO/"', { TO = elsewhere })
    support.remove_tree(checkout)
    luarocks(elsewhere, "install ./shstore-[0-9]*.src.rock " .. QUICKLY)
    assert_works_alone_and_goes_cleanly()
  end)

  it("from a rockspec that names a git repository", function()
    local elsewhere = support.tmpdir()
    local rockspec = support.read_file "rockspec/shstore-scm-1.rockspec"
    rockspec = rockspec:gsub("/path/to/shstore", checkout)
    support.write_file(elsewhere .. "/shstore-scm-1.rockspec", rockspec)
    luarocks(elsewhere, "install shstore-scm-1.rockspec " .. QUICKLY)
    assert_works_alone_and_goes_cleanly()
  end)
end)

describe("the numbered rockspec", function()
  it("differs from the other only in its version and source", function()
    local function read(version)
      local fields = {}
      assert(loadfile("rockspec/shstore-" .. version .. "-1.rockspec", "t", fields))()
      assert.equal(version .. "-1", fields.version)
      fields.version, fields.source = nil, nil
      return fields
    end
    local header = support.read_file "csrc/include/shstore.h"
    assert.same(read "scm", read(header:match 'define SHSTORE_VERSION "(.-)"'))
  end)
end)
