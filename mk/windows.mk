# Windows: cross-built with mingw, and tested under wine.

MINGW := x86_64-w64-mingw32
# Where scripts/windows-tools builds LuaJIT for Windows. Checkouts can share one.
WINDOWS_TOOLS ?= $(CURDIR)/build/windows-tools
FOR_WINDOWS = SYSTEM=windows CC=$(MINGW)-gcc AR=$(MINGW)-ar
# The specs run in one build, which has assertions and probes.
WINDOWS_TEST_BUILD = $(FOR_WINDOWS) VARIANT=probes BUILD=$(BUILD)/windows-test CFLAGS='-O1 -g1'

# The specs that are left out are of add-ons, of hosts and tools on Linux, or of the source itself.
# Slow ones come first, so that they overlap with the rest.
WINDOWS_SHORT := $(addprefix spec/,probes/channel_spec.lua soak/soak_spec.lua \
  $(addprefix probes/,sync_spec.lua files_spec.lua serializer_spec.lua) \
  channels pool loader c windows cli dict docs/snippets_spec.lua files harness heap luajit mapping \
  names serializer sharing storage sync topics torch7)
WINDOWS_ALL := spec/probes spec/embedding spec/interruptions $(filter-out spec/probes/%,$(WINDOWS_SHORT))
WINDOWS_SPECS := $(if $(filter command line,$(origin SPECS)),$(SPECS),$(WINDOWS_ALL))

.PHONY: test-windows-short
.PHONY: windows test-windows bench-windows windows-specs windows-test-build windows-trial

windows: ## cross-build build/windows/shstore-VERSION-win64.zip
	@scripts/need build windows
	@$(MAKE) $(FOR_WINDOWS) BUILD=$(BUILD)/windows zip

test-windows: ## install mingw and wine, then run the specs under wine (SPECS=... picks some)
	@scripts/need build windows wine demo
	@$(MAKE) windows-specs

test-windows-short: ## the same, with only a few of the slow probes
	@SOAK_SECONDS=8 $(MAKE) test-windows SPECS='$(WINDOWS_SHORT)'

bench-windows: ## time an empty job under wine, beside a named pipe
	@scripts/need build windows wine demo
	@$(MAKE) windows-trial
	@LUA_PATH='./?/init.lua;;' LUA_CPATH=';;' scripts/wine $(BUILD)/windows/trial/luajit.exe \
	  bench/windows/pool.lua

windows-specs: windows-test-build \
  $(if $(filter spec/windows spec/windows/ spec/windows/package%,$(WINDOWS_SPECS)),windows-trial)
	@LUA_PATH=';;' LUA_CPATH=';;' SHSTORE_BUILD=$(abspath $(BUILD))/windows-test \
	  SPEC_WINDOWS_LUAJIT=$(WINDOWS_TOOLS)/bin/luajit.exe $(LUAJIT) scripts/run-specs.lua $(WINDOWS_SPECS)

windows-test-build: $(WINDOWS_TOOLS)/.complete
	@$(MAKE) $(WINDOWS_TEST_BUILD) binaries windows-test-programs

windows-trial: $(WINDOWS_TOOLS)/.complete
	@$(MAKE) $(FOR_WINDOWS) BUILD=$(BUILD)/windows trial

$(WINDOWS_TOOLS)/.complete:
	@echo "Building LuaJIT for Windows in $(@D)"
	@scripts/windows-tools $(@D)

# The public header has the errno values that Windows lacks.
WINDOWS_CFLAGS := -include csrc/include/shstore.h -D_WIN32_WINNT=0x0A00 -DWIN32_LEAN_AND_MEAN
WINDOWS_SOURCES := $(shell find csrc spec -path '*/windows/*.c')
$(WINDOWS_SOURCES:%=$(BUILD)/lint/%.tidy): SHS_CFLAGS += --target=$(MINGW) $(WINDOWS_CFLAGS) \
  -isystem /usr/$(MINGW)/include

ifeq ($(SYSTEM),windows)

# Windows keeps the stack aligned to 16 bytes only, and gcc spills AVX registers as if to 32.
SHS_CFLAGS := $(filter-out -fPIC -pthread,$(SHS_CFLAGS)) $(WINDOWS_CFLAGS) \
  -Wa,-muse-unaligned-vector-move
SHS_LDLIBS = -ladvapi32 -lbcrypt -lntdll -lsynchronization
# libgcc goes inside, so that no file of the compiler's has to be shipped.
LINK = $(call say,LINK) $(CC) -static-libgcc $(CFLAGS) $(LDFLAGS) -o $@ \
  $(filter %.o,$^) $(filter %.a %/lua51.dll,$^) $(SHS_LDLIBS)
LINK_DLL = $(LINK) -shared -Wl,--export-all-symbols,--version-script=csrc/exports.map \
  -Wl,--out-implib,$(BUILD)/$(basename $(@F)).lib

BINARIES := $(addprefix $(BUILD)/bin/,shstore.dll shstore-core.dll shstore.exe)
PACKAGE := shstore-$(VERSION)-win64

.PHONY: binaries zip trial windows-test-programs

binaries: $(BINARIES)
	@:

# The library is the Lua module too.
$(BUILD)/bin/shstore.dll: $(CORE_OBJECTS) $(BINDING_OBJECTS) $(BUILD)/lua51.a csrc/exports.map
	$(LINK_DLL)

# A DLL cannot leave its imports unresolved, so a program with no Lua needs one with no binding.
$(BUILD)/bin/shstore-core.dll: $(CORE_OBJECTS) csrc/exports.map
	$(LINK_DLL)

$(BUILD)/bin/shstore.exe: $(CLI_OBJECTS) $(CORE_OBJECTS)
	$(LINK)

# An import library for the functions that the binding calls, so that building needs no LuaJIT DLL.
$(BUILD)/lua51.a: $(BINDING_OBJECTS)
	$(call say,GEN) { echo EXPORTS; $(MINGW)-nm -uj $^ | grep '^lua' | sort -u; } >$(@:.a=.def) && \
	  $(MINGW)-dlltool -D lua51.dll -d $(@:.a=.def) -l $@

# Laid out as LuaJIT searches, so that it works when unpacked beside luajit.exe.
zip: $(BINARIES)
	@cd $(BUILD) && rm -rf $(PACKAGE) $(PACKAGE).zip && mkdir -p $(PACKAGE)/lib
	@cp -r $(BINARIES) lua csrc/include LICENSE $(BUILD)/$(PACKAGE)
	@$(MAKE) install-cmake PREFIX=$(abspath $(BUILD))/$(PACKAGE)
	@cd $(BUILD)/$(PACKAGE) && cp ../*.lib lib && $(MINGW)-strip $(notdir $(BINARIES)) && \
	  zip -qr ../$(PACKAGE).zip .
	@echo "Made $(BUILD)/$(PACKAGE).zip"

# The zip as a user would unpack it, a program with no Lua beside it, and the demo's data.
trial: zip
	@rm -rf $(BUILD)/trial && cp -r $(WINDOWS_TOOLS)/bin $(BUILD)/trial
	@cd $(BUILD)/trial && unzip -q ../$(PACKAGE).zip && mkdir alone && cp shstore-core.dll alone
	@$(CC) -I$(BUILD)/trial/include -o $(BUILD)/trial/alone/tool.exe spec/install/tool.c \
	  $(BUILD)/trial/lib/shstore-core.lib
	@cp -rL "$${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" $(BUILD)/trial/fashion && \
	  gzip -d $(BUILD)/trial/fashion/*.gz

# The other C tests are of forks, descriptors and POSIX names throughout.
WINDOWS_C_TESTS := $(patsubst %,$(BUILD)/spec/c/%_test.exe, \
  api channel convert cuda_reference dict message topic value)

windows-test-programs: $(WINDOWS_C_TESTS) $(BUILD)/bin/spec/support/allocator.dll
	@:

$(WINDOWS_C_TESTS): %.exe: %.o $(C_HARNESS)
	$(LINK) -static -pthread
$(BUILD)/spec/c/convert_test.exe: $(BUILD)/spec/c/convert_model.o

windows-test-programs: $(BUILD)/spec/windows/pytorch_stand_in.exe \
  $(BUILD)/bin/spec/windows/cudart_stand_in.dll
$(BUILD)/spec/windows/pytorch_stand_in.exe: %.exe: %.o
	$(LINK)

$(BUILD)/bin/spec/%.dll: $(BUILD)/spec/%.o $(WINDOWS_TOOLS)/bin/lua51.dll
	$(LINK) -shared

endif
