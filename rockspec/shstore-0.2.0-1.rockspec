rockspec_format = "3.0"
package = "shstore"
version = "0.2.0-1"

-- `make dist` writes this archive, and `make rock` packs it with this file.
source = { url = "file://shstore-0.2.0.tar.gz", dir = "shstore-0.2.0" }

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
