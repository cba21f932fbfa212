rockspec_format = "3.0"
package = "shstore-addons"
version = "0.2.0-1"

-- `make dist` writes this archive, and `make rock` packs it with this file.
source = { url = "file://shstore-0.2.0.tar.gz", dir = "shstore-0.2.0" }

description = {
  summary = "Images, archives and common array files for shstore's data loader",
  detailed = [[
    The C halves of shstore.image, on libjpeg-turbo and libpng, and of shstore.data, on libarchive
    and zlib.
  ]],
  license = "MIT",
}

supported_platforms = { "linux" }

dependencies = { "lua == 5.1", "shstore == 0.2.0", "dkjson >= 2.5" }

external_dependencies = {
  ARCHIVE = { header = "archive.h" },
  JPEG = { header = "jpeglib.h" },
  PNG = { header = "png.h" },
  ZLIB = { header = "zlib.h" },
}

build = {
  type = "make",
  build_target = "addons",
  install_target = "install-addons",
  variables = {
    ADDONS = "data image",
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS)",
    WERROR = "",
    LUA_INCDIR = "$(LUA_INCDIR)",
    LUA_LIBDIR = "$(LIBDIR)",
  },
  copy_directories = {},
}
