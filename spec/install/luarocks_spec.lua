local support = require "spec.support"
local trial = require "spec.install.trial"

describe("LuaRocks installs a working library", function()
  local checkout, tree

  before_each(function()
    checkout, tree = trial.checkout(), support.tmpdir()
  end)

  local function luarocks(directory, arguments)
    support.require_program "luarocks"
    -- Debian's dkjson stands in for the rock, so that no server is asked.
    local config = support.tmpdir() .. "/config.lua"
    support.write_file(config, 'rocks_servers = {}\nrocks_provided = { dkjson = "2.6-1" }')
    trial.shell(
      directory,
      'luarocks --lua-version=5.1 --tree="$TREE" ' .. arguments,
      { TREE = tree, LUAROCKS_CONFIG = config }
    )
  end

  local function assert_works_alone_and_goes_cleanly(with_addons)
    support.remove_tree(checkout)
    trial.assert_works(tree)
    if with_addons then
      trial.assert_addons_work(tree)
      luarocks(tree, "remove shstore-addons")
    end
    assert.matches("was not built.* shstore%-addons", trial.use_addons(tree).stderr)
    luarocks(tree, "remove shstore")
    assert.equal("./lib/luarocks/rocks-5.1/manifest\n", trial.files_in(tree))
  end

  local function assert_serves_c_programs()
    local library = tree .. "/lib/lua/5.1"
    local options = "-DLIBRARY=shstore::shstore -DCMAKE_PREFIX_PATH=" .. library
    assert.matches(" 4000\n1\n$", trial.use_cmake(tree, options))
    local env = trial.environment(tree)
    env.PKG_CONFIG_PATH, env.LD_RUN_PATH = library .. "/shstore/pkgconfig", library
    env.SOURCE = support.root .. "/spec/install/host.c"
    local command = 'cc "$SOURCE" $(pkg-config --cflags --libs shstore luajit); ./a.out'
    assert.equal("1\n", trial.shell(support.tmpdir(), command, env))
  end

  -- Optimising is most of a build's time, so only the first spec does.
  local QUICKLY = "CFLAGS=-O0"

  it("with `luarocks make`", function()
    luarocks(checkout, "make rockspec/shstore-scm-1.rockspec")
    luarocks(checkout, "make rockspec/shstore-addons-scm-1.rockspec")
    support.remove_tree(checkout)
    assert_serves_c_programs()
    assert_works_alone_and_goes_cleanly(true)
  end)

  it("from a source rock", function()
    support.require_program "zip"
    local elsewhere = support.tmpdir()
    trial.shell(checkout, 'make rock; mv build/*.src.rock "$TO/"', { TO = elsewhere })
    support.remove_tree(checkout)
    luarocks(elsewhere, "install ./shstore-[0-9]*.src.rock " .. QUICKLY)
    luarocks(elsewhere, "install ./shstore-addons-*.src.rock " .. QUICKLY)
    assert_works_alone_and_goes_cleanly(true)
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
  for _, name in ipairs { "shstore", "shstore-addons" } do
    it(("of %s differs from the other only in its version and source"):format(name), function()
      local function read(version)
        local text = support.read_file(("rockspec/%s-%s-1.rockspec"):format(name, version))
        local fields, same_version = {}, ("shstore == " .. version):gsub("%p", "%%%0")
        assert(load(text:gsub(same_version, "shstore"), name, "t", fields))()
        assert.equal(version .. "-1", fields.version)
        fields.version, fields.source = nil, nil
        return fields
      end
      local header = support.read_file "csrc/include/shstore.h"
      assert.same(read "scm", read(header:match 'define SHSTORE_VERSION "(.-)"'))
    end)
  end
end)
