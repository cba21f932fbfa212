# Installing. DESTDIR stages the files under another root, as packagers do.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
LUADIR ?= $(PREFIX)/share/lua/5.1
LUA_LIBDIR ?= $(LIBDIR)/lua/5.1

HEADERS := $(wildcard csrc/include/*.h)

define PKG_CONFIG_FILE
prefix=$(PREFIX)
libdir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))
includedir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(INCLUDEDIR))

Name: shstore
Description: Typed arrays shared between processes with no copies
Version: $(VERSION)
Cflags: -I$${includedir}
Libs: -L$${libdir} -lshstore
Libs.private: -pthread $(SHS_LDLIBS)
endef

.PHONY: install install-runtime install-addons install-rock uninstall dist rock

install: export PKG_CONFIG_TEXT = $(PKG_CONFIG_FILE)
install: install-runtime ## install under PREFIX (/usr/local), staged under DESTDIR if set
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libshstore.so'
	install -m 644 $(ARCHIVE) '$(DESTDIR)$(LIBDIR)'
	install -m 644 -D -t '$(DESTDIR)$(INCLUDEDIR)' $(HEADERS)
	@echo "$$PKG_CONFIG_TEXT" | install -m 644 -D /dev/stdin '$(DESTDIR)$(PKGCONFIGDIR)/shstore.pc'
	@$(if $(DESTDIR),,echo "For C programs to find the library, run ldconfig or set LD_LIBRARY_PATH.")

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
install-rock: install-runtime
	install -m 755 -D -t '$(DESTDIR)$(LIBDIR)/bin' $(PROGRAMS)

uninstall: ## remove what install put there
	rm -f $(patsubst $(BUILD)/bin/%,'$(DESTDIR)$(BINDIR)/%',$(PROGRAMS))
	rm -f $(patsubst %,'$(DESTDIR)$(LIBDIR)/%',$(SONAME) libshstore.so libshstore.a)
	rm -f $(patsubst csrc/include/%,'$(DESTDIR)$(INCLUDEDIR)/%',$(HEADERS))
	rm -f '$(DESTDIR)$(PKGCONFIGDIR)/shstore.pc' '$(DESTDIR)$(LUA_LIBDIR)/shstore.so'
	rm -rf '$(DESTDIR)$(LUADIR)/shstore' '$(DESTDIR)$(LUA_LIBDIR)/shstore'

dist: ## pack the last commit as build/shstore-VERSION.tar.gz
	@mkdir -p $(BUILD)
	git archive --prefix=shstore-$(VERSION)/ -o $(BUILD)/shstore-$(VERSION).tar.gz HEAD

rock: dist ## pack that as source rocks, build/shstore{,-addons}-VERSION-1.src.rock
	for rock in shstore-$(VERSION)-1 shstore-addons-$(VERSION)-1; do \
	  rm -f $(BUILD)/$$rock.src.rock && \
	  zip -qj $(BUILD)/$$rock.src.rock rockspec/$$rock.rockspec $(BUILD)/shstore-$(VERSION).tar.gz || exit; \
	done
