local support = require "spec.support"
local trial = require "spec.install.trial"

local VERSION = require("shstore")._VERSION

local function make(arguments, env)
  env.BUILD = support.build
  return trial.shell(support.root, "make " .. arguments, env)
end

describe("make install", function()
  local prefix

  before_each(function()
    -- The tree is made for another place than the one where it is used.
    local directory = support.tmpdir()
    prefix = directory .. "/prefix"
    make('install DESTDIR="$STAGE" PREFIX=/opt/elsewhere', { STAGE = directory })
    assert(os.rename(directory .. "/opt/elsewhere", prefix))
  end)

  -- Runs a command as a user of the prefix would, with SOURCES naming this directory.
  local function as_user(command)
    local env = trial.environment(prefix)
    env.SOURCES, env.PREFIX = support.root .. "/spec/install", prefix
    env.LD_RUN_PATH = prefix .. "/lib"
    return trial.shell(support.tmpdir(), command, env)
  end

  it("gives Lua programs a working library", function()
    trial.assert_works(prefix)
  end)

  it("gives them the add-ons too", function()
    trial.assert_addons_work(prefix)
  end)

  it("gives a core that links none of the add-ons' libraries", function()
    local needed = as_user 'objdump -p "$PREFIX/lib/libshstore.so" "$PREFIX/bin/shstore"'
    for library in needed:gmatch "NEEDED +([^.]+)" do
      assert.truthy(
        library:find "^lib[cm]$" or library:find "^ld%-" or library == "libgcc_s",
        library
      )
    end
  end)

  it("gives a library with a soname, that exports what the headers declare and no more", function()
    assert.matches("SONAME +libshstore.so.0", as_user 'objdump -p "$PREFIX/lib/libshstore.so"')
    local exported, declared = {}, {}
    for name in as_user('nm -D --defined-only "$PREFIX/lib/libshstore.so"'):gmatch "(%S+)\n" do
      exported[name] = not name:find "^luaopen_shstore" or nil
    end
    for name in as_user('cat "$PREFIX"/include/*.h'):gmatch "\nSHSTORE_API [^(]-([%w_]+)%(" do
      declared[name] = true
    end
    assert.same(declared, exported)
  end)

  it("lets a program with no Lua link through pkg-config", function()
    local version = as_user("pkg-config --modversion shstore"):match "%S+"
    local output = as_user [[
      cc -std=c11 -pedantic -Wall -Werror "$SOURCES/tool.c" $(pkg-config --cflags --libs shstore)
      ./a.out
      ldd a.out
    ]]
    assert.matches(version .. " 4000\n", output, 1, true)
    assert.not_matches("lua", output)
  end)

  for _, library in ipairs { "shstore::shstore", "shstore::static" } do
    it("lets a CMake project link " .. library, function()
      local options = ("-DCMAKE_PREFIX_PATH=%s -DLIBRARY=%s -DWANTED=0.1"):format(prefix, library)
      assert.equal(VERSION .. " 4000\n1\n", trial.use_cmake(prefix, options))
    end)
  end

  it("is not taken by a CMake project that wants another version", function()
    for _, wanted in ipairs { "99", "0.0.1...0.0.2", "0.0.1...<" .. VERSION } do
      local options = ("-DCMAKE_PREFIX_PATH=%s '-DWANTED=%s'"):format(prefix, wanted)
      local problem = support.error_of(trial.use_cmake, prefix, options)
      assert.matches("not accepted.*version: " .. VERSION, problem)
    end
  end)

  for language, compiler in pairs { C = "cc", ["C++"] = "c++ -x c++" } do
    it("lets a host in " .. language .. " share one core with its script", function()
      support.require_program(compiler:match "%S+")
      local command = '%s "$SOURCES/host.c" $(pkg-config --cflags --libs shstore luajit); ./a.out'
      assert.equal("1\n", as_user(command:format(compiler)))
    end)
  end

  it("shares the host's core even when the script finds another copy", function()
    local output = as_user [[
      cp "$PREFIX/lib/libshstore.so.0" "$PREFIX/lib/lua/5.1/shstore.so" .
      cc "$SOURCES/host.c" $(pkg-config --cflags --libs shstore luajit)
      LUA_CPATH="$PWD/?.so" ./a.out
    ]]
    assert.equal("1\n", output)
  end)

  it("lets a statically linked host run with none of the files", function()
    local output = as_user [[
      cc "$SOURCES/host.c" $(pkg-config --cflags shstore luajit) \
        -Wl,-Bstatic $(pkg-config --libs shstore luajit) -Wl,-Bdynamic -pthread -ldl -lm
      rm -r "$PREFIX"
      ./a.out preload
    ]]
    assert.equal("1\n", output)
  end)

  it("tells PUC Lua that LuaJIT is needed", function()
    support.require_program "lua5.1"
    assert.matches("shstore needs LuaJIT", as_user "lua5.1 -l shstore -e '' 2>&1 || true")
    assert.matches("shstore needs LuaJIT", as_user "LUA_PATH= lua5.1 -l shstore -e '' 2>&1 || true")
  end)

  it("is undone by make uninstall", function()
    support.write_file(prefix .. "/lib/other.so", "")
    make('uninstall PREFIX="$TO"', { TO = prefix })
    assert.equal("./lib/other.so\n", trial.files_in(prefix))
  end)
end)

describe("make", function()
  it("describes a tree whose headers were placed differently", function()
    local prefix = support.tmpdir()
    make('install PREFIX="$TO" INCLUDEDIR="$TO/some/headers"', { TO = prefix })
    local list = "ls $(pkg-config --variable=includedir shstore)"
    assert.matches("shstore.h", trial.shell(prefix, list, trial.environment(prefix)))
    local options = "-DLIBRARY=shstore::shstore -DCMAKE_PREFIX_PATH=" .. prefix
    assert.equal(VERSION .. " 4000\n1\n", trial.use_cmake(prefix, options))
  end)

  it("says nothing when there is nothing to do", function()
    make("", {})
    assert.equal("", make("2>&1", {}))
  end)

  it("leaves out an add-on whose libraries are missing, and says so once", function()
    local function forget_notices()
      trial.shell(support.build, "rm -f addons/*.left-out")
    end
    forget_notices()
    support.defer(forget_notices)
    local prefix = support.tmpdir()
    local output = make('install PKG_CONFIG=false PREFIX="$TO"', { TO = prefix })
    assert.matches("shstore.image is left out: .* libjpeg libpng", output)
    assert.matches("shstore.data is left out: .* libarchive", output)
    assert.equal("", make("PKG_CONFIG=false", {}))
    trial.assert_works(prefix)
    assert.matches("shstore.data was not built.* libarchive%-dev", trial.use_addons(prefix).stderr)
  end)

  it("names the package to install when LuaJIT's headers are missing", function()
    local output =
      make('BUILD="$TO" LUAJIT_CFLAGS=-I/nowhere 2>&1 || true', { TO = support.tmpdir() })
    assert.matches("apt%-get install libluajit%-5%.1%-dev", output)
  end)
end)
