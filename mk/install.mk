# Installing. DESTDIR stages the files under another root, as packagers do.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
CMAKEDIR ?= $(LIBDIR)/cmake/shstore
LUADIR ?= $(PREFIX)/share/lua/5.1
LUA_LIBDIR ?= $(LIBDIR)/lua/5.1

HEADERS := $(wildcard csrc/include/*.h)

CMAKE_FILES := shstore-config.cmake shstore-config-version.cmake
LINK_FLAG := -lshstore

# $(call describe,DIRECTORY,FILE) installs mk/package/FILE.in, with its paths relative to DIRECTORY.
describe = sed -e 's|@VERSION@|$(VERSION)|; s|@SONAME@|$(SONAME)|g; s|@LINK@|$(LINK_FLAG)|' \
  $(foreach name,PREFIX LIBDIR INCLUDEDIR, \
    -e "s|@$(name)@|$$(realpath -ms --relative-to='$(1)' '$($(name))')|") \
  mk/package/$(2).in | install -m 644 -D /dev/stdin '$(DESTDIR)$(1)/$(2)'

.PHONY: install install-runtime install-addons install-headers install-cmake install-rock
.PHONY: uninstall dist rock

install: install-runtime install-headers ## install under PREFIX (/usr/local), staged under DESTDIR if set
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libshstore.so'
	install -m 644 $(ARCHIVE) '$(DESTDIR)$(LIBDIR)'
	@$(if $(DESTDIR),,echo "For C programs to find the library, run ldconfig or set LD_LIBRARY_PATH.")

# What C programs need besides the library.
install-headers: install-cmake
	install -m 644 -D -t '$(DESTDIR)$(INCLUDEDIR)' $(HEADERS)
	@$(call describe,$(PKGCONFIGDIR),shstore.pc)

install-cmake:
	@$(foreach file,$(CMAKE_FILES),$(call describe,$(CMAKEDIR),$(file)) &&) :

# All that Lua programs need.
install-runtime: all install-addons
	install -m 755 -D -t '$(DESTDIR)$(BINDIR)' $(PROGRAMS)
	install -m 755 -D -t '$(DESTDIR)$(LIBDIR)' $(LIBRARY)
	install -m 755 -D -t '$(DESTDIR)$(LUA_LIBDIR)' $(MODULE)
	@for file in $(LUA_SOURCES:lua/%=%); do \
	  install -m 644 -D "lua/$$file" '$(DESTDIR)$(LUADIR)'/"$$file" || exit; \
	done

install-addons: addons
	@for file in $(ADDON_MODULES:$(BUILD)/%=%); do \
	  install -m 755 -D '$(BUILD)'/"$$file" '$(DESTDIR)$(LUA_LIBDIR)'/"$$file" || exit; \
	done

# A rock's bin directory could be anywhere, so the library finds its manager in one beside itself.
# The name shstore there is taken by the add-ons' directory.
# LuaRocks moves LIBDIR into its tree as a whole, so what C programs need goes inside it too.
install-rock: INCLUDEDIR = $(LIBDIR)/shstore/include
install-rock: PKGCONFIGDIR = $(LIBDIR)/shstore/pkgconfig
install-rock: CMAKEDIR = $(LIBDIR)/shstore/cmake
install-rock: LINK_FLAG = -l:$(SONAME)
install-rock: override PREFIX = $(LIBDIR)
install-rock: install-runtime install-headers
	install -m 755 -D -t '$(DESTDIR)$(LIBDIR)/bin' $(PROGRAMS)

uninstall: ## remove what install put there
	rm -f $(patsubst $(BUILD)/bin/%,'$(DESTDIR)$(BINDIR)/%',$(PROGRAMS))
	rm -f $(patsubst %,'$(DESTDIR)$(LIBDIR)/%',$(SONAME) libshstore.so libshstore.a)
	rm -f $(patsubst csrc/include/%,'$(DESTDIR)$(INCLUDEDIR)/%',$(HEADERS))
	rm -f '$(DESTDIR)$(PKGCONFIGDIR)/shstore.pc' '$(DESTDIR)$(LUA_LIBDIR)/shstore.so'
	rm -f $(patsubst %,'$(DESTDIR)$(CMAKEDIR)/%',$(CMAKE_FILES))
	rm -rf '$(DESTDIR)$(LUADIR)/shstore' '$(DESTDIR)$(LUA_LIBDIR)/shstore'

dist: ## pack the last commit as build/shstore-VERSION.tar.gz
	@mkdir -p $(BUILD)
	git archive --prefix=shstore-$(VERSION)/ -o $(BUILD)/shstore-$(VERSION).tar.gz HEAD

rock: dist ## pack that as source rocks, build/shstore{,-addons}-VERSION-1.src.rock
	for rock in shstore-$(VERSION)-1 shstore-addons-$(VERSION)-1; do \
	  rm -f $(BUILD)/$$rock.src.rock && \
	  zip -qj $(BUILD)/$$rock.src.rock rockspec/$$rock.rockspec $(BUILD)/shstore-$(VERSION).tar.gz || exit; \
	done
