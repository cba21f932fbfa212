# The add-ons. The C of addons/NAME/ becomes the module shstore.NAME.native, which links libshstore
# and the libraries listed here. Its Lua is lua/shstore/NAME.lua, and is installed with the core.

# By pkg-config's names.
LIBRARIES_data := libarchive zlib
LIBRARIES_image := libjpeg libpng

PKG_CONFIG ?= pkg-config
ALL_ADDONS := $(notdir $(wildcard addons/*))
ifeq ($(origin ADDONS),undefined)
ADDONS := $(foreach name,$(ALL_ADDONS), \
  $(shell $(PKG_CONFIG) --exists $(LIBRARIES_$(name)) 2>/dev/null && echo $(name)))
all: $(patsubst %,$(BUILD)/addons/%.left-out,$(filter-out $(ADDONS),$(ALL_ADDONS)))
endif
ADDON_MODULES := $(ADDONS:%=$(BUILD)/shstore/%/native.so)

.PHONY: addons

all addons: $(ADDON_MODULES)

addons:
	@:

# The file makes this a notice that is given once.
$(BUILD)/addons/%.left-out:
	@echo "shstore.$* is left out: pkg-config does not find all of $(LIBRARIES_$*)."
	@echo "  On Debian, \`scripts/need $*\` installs what it needs. Then run make again."
	@mkdir -p $(@D) && touch $@

# Each add-on's objects and flags, as NAME_OBJECTS and NAME_LIBS, for fuzzers and benchmarks too.
# The module needs no search path, because `require "shstore"` has loaded the library by then.
define addon_rules
$(1)_OBJECTS := $$(call objects_in,addons/$(1))
$(1)_LIBS = $$(shell $$(PKG_CONFIG) --libs $$(LIBRARIES_$(1)))
$$(BUILD)/addons/$(1)/%.o $$(BUILD)/lint/addons/$(1)/%.tidy: SHS_CFLAGS += $$(LUAJIT_CFLAGS) \
  $$(patsubst -I%,-isystem %,$$(shell $$(PKG_CONFIG) --cflags $$(LIBRARIES_$(1))))
$$(BUILD)/shstore/$(1)/native.so: $$($(1)_OBJECTS) | $$(LIBRARY)
	$$(LINK) -shared -Wl,-z,nodelete $$(LIBRARY) $$($(1)_LIBS)
endef
$(foreach name,$(ALL_ADDONS),$(eval $(call addon_rules,$(name))))
