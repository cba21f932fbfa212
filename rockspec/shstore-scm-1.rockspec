rockspec_format = "3.0"
package = "shstore"
version = "scm-1"

-- `luarocks make` builds the checkout that it is run in. For `luarocks install`, name a clone here.
source = { url = "git+file:///path/to/shstore" }

description = {
  summary = "Typed arrays shared between processes with no copies",
  detailed = [[
    Shared-memory storages for LuaJIT, with a worker pool, channels and a data loader on top.
    Any process may be killed at any moment without hanging the others or leaking memory.
  ]],
  license = "MIT",
}

supported_platforms = { "linux" }

-- LuaJIT is checked for on loading, because "luajit >= 2.1" would refuse 2.1.0-beta3.
dependencies = { "lua == 5.1" }

build = {
  type = "make",
  install_target = "install-rock",
  variables = {
    ADDONS = "",
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS)",
    WERROR = "",
    LUA_INCDIR = "$(LUA_INCDIR)",
    BINDIR = "$(BINDIR)",
    LIBDIR = "$(LIBDIR)",
    LUA_LIBDIR = "$(LIBDIR)",
    LUADIR = "$(LUADIR)",
  },
  copy_directories = { "docs" },
}
