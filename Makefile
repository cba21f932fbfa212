# Builds the library, the Lua module and the programs into $(BUILD). `make help` lists the targets;
# the rules for everything but the build itself are in mk/.

CFLAGS ?= -O2 -g
# A newer compiler's new warning should stop a contributor, but not someone who is only installing.
WERROR ?= $(if $(wildcard .git),-Werror)
LUAJIT ?= luajit
ifndef LUAJIT_CFLAGS
# LuaRocks passes LUA_INCDIR, but on some systems that holds another Lua's headers.
LUAJIT_HEADER := $(firstword $(wildcard $(LUA_INCDIR:%=%/luajit.h) $(addsuffix /luajit-2.1/luajit.h, \
  $(shell pkg-config --variable=prefix luajit 2>/dev/null)/include /usr/local/include /usr/include)))
LUAJIT_CFLAGS := $(LUAJIT_HEADER:%/luajit.h=-I%)
endif
LUAJIT_LIBS ?= $(shell pkg-config --libs luajit)

# The system to build for. A folder that is named for another one is left out.
SYSTEM := linux
OTHER_SYSTEMS := $(filter-out $(SYSTEM),linux windows)

# A variant is the same build with other flags, in a directory of its own: `make VARIANT=asan`.
VARIANT ?=
BUILD ?= build$(VARIANT:%=/%)
FLAGS_asan := -DSHSTORE_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover=all \
  -fno-omit-frame-pointer
FLAGS_tsan := -DSHSTORE_ASSERTIONS -fsanitize=thread
FLAGS_probes := -DSHSTORE_ASSERTIONS -DSHSTORE_PROBES

# CFLAGS, CPPFLAGS and LDFLAGS are the caller's, so what the code cannot do without is kept apart.
SHS_CFLAGS = -std=c11 -D_GNU_SOURCE -Icsrc -Icsrc/include -Wall -Wextra $(WERROR) -fPIC -pthread \
  -fvisibility=hidden -fexceptions -ffp-contract=off $(FLAGS_$(VARIANT))
SHS_LDLIBS = -ldl -lm

say = $(if $(V),,@printf '  %-4s %s\n' $(1) $@;) mkdir -p $(@D) &&
COMPILE = $(call say,CC) $(CC) $(SHS_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<
LINK = $(call say,LINK) $(CC) -pthread $(FLAGS_$(VARIANT)) $(CFLAGS) $(LDFLAGS) -o $@ \
  $(filter %.o,$^) $(filter %.a,$^) $(SHS_LDLIBS)

objects_in = $(patsubst %.c,$(BUILD)/%.o, \
  $(sort $(shell find $(1) $(OTHER_SYSTEMS:%=-name % -prune -o) -name '*.c' -print)))
CORE_OBJECTS := $(call objects_in,$(addprefix csrc/,os core ipc cuda api))
BINDING_OBJECTS := $(call objects_in,csrc/lua) $(BUILD)/csrc/lua/embedded.o
C_SOURCES := $(sort $(shell find csrc -name '*.[ch]'))
LUA_SOURCES := $(sort $(shell find lua -name '*.lua'))
CLI_OBJECTS := $(call objects_in,csrc/cli)

VERSION = $(shell sed -n 's/^.define SHSTORE_VERSION "\(.*\)"/\1/p' csrc/include/shstore.h)
SONAME := libshstore.so.0
LIBRARY := $(BUILD)/$(SONAME)
ARCHIVE := $(BUILD)/libshstore.a
MODULE := $(BUILD)/shstore.so
PROGRAMS := $(if $(CLI_OBJECTS),$(BUILD)/bin/shstore)

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all clean help

all: $(MODULE) $(BUILD)/libshstore.so $(ARCHIVE) $(PROGRAMS) ## build everything into build/
	@:

clean: ## remove what was built
	rm -rf $(BUILD)

help: ## list these targets
	@sed -n 's/^\([a-z0-9-]*\):.* ## /\1\t/p' Makefile mk/*.mk | expand -t 16

include $(sort $(wildcard mk/*.mk))

$(BUILD)/%.o: %.c | $(BUILD)/.ready
	$(COMPILE)

BINDING_CFLAGS_linux := -include csrc/lua/weak_symbols.h
$(BUILD)/csrc/lua/%.o: SHS_CFLAGS += $(LUAJIT_CFLAGS) $(BINDING_CFLAGS_$(SYSTEM))
$(BUILD)/spec/%.o $(BUILD)/bench/%.o: SHS_CFLAGS += $(LUAJIT_CFLAGS)

$(BUILD)/csrc/lua/embedded.o: $(BUILD)/embedded.c | $(BUILD)/.ready
	$(COMPILE)

$(BUILD)/embedded.c: scripts/embed $(LUA_SOURCES) $(filter csrc/lua/%.c,$(C_SOURCES))
	$(call say,GEN) sh scripts/embed $(LUA_SOURCES) >$@

# One library holds the core and the binding, so a process has one heap registry however it got
# there. Its finalizers and fork handlers outlive any Lua state, so it is never unloaded.
$(LIBRARY): $(CORE_OBJECTS) $(BINDING_OBJECTS) csrc/exports.map
	$(LINK) -shared -Wl,-soname,$(SONAME),-z,nodelete,--version-script=csrc/exports.map

$(BUILD)/libshstore.so: | $(LIBRARY)
	@ln -sf $(SONAME) $@

# The Lua module is empty. It shares the library that its host linked, or else pulls in the one
# beside it or, once installed in lib/lua/5.1, the one in lib.
$(MODULE): | $(LIBRARY)
	$(LINK) -shared -Wl,--no-as-needed $(LIBRARY) -Wl,-rpath,'$$ORIGIN:$$ORIGIN/../..'

$(ARCHIVE): $(CORE_OBJECTS) $(BINDING_OBJECTS)
	$(call say,AR) rm -f $@ && $(AR) qcsD $@ $^

# The core alone, internal names included, for the programs and the C tests.
$(BUILD)/core.a: $(CORE_OBJECTS)
	$(call say,AR) rm -f $@ && $(AR) qcsD $@ $^

$(BUILD)/bin/shstore: $(CLI_OBJECTS) $(CORE_OBJECTS)
	$(LINK)

$(BUILD)/.ready:
	@command -v $(firstword $(CC)) >/dev/null || \
	  { echo "No C compiler ($(CC)) was found. On Debian: apt-get install gcc libc6-dev"; exit 1; } >&2
	@echo '#include <luajit.h>' | $(CC) $(LUAJIT_CFLAGS) $(CPPFLAGS) -E - >/dev/null 2>&1 || \
	  { echo "LuaJIT's headers were not found. On Debian: apt-get install libluajit-5.1-dev"; \
	    echo "If they are somewhere unusual: make LUAJIT_CFLAGS=-I/path/to/luajit-2.1"; exit 1; } >&2
	@mkdir -p $(@D) && touch $@

-include $(shell find $(addprefix $(BUILD)/,csrc addons spec bench examples) -name '*.d' 2>/dev/null)
