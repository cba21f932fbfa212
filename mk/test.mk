# The specs. `make test SPECS=spec/pool` runs some of them.

# The specs of these directories need another build or take long, and have targets of their own.
SPECS_APART := spec/probes/ spec/interruptions/ spec/install/ spec/models/ spec/soak/ spec/large/ \
  spec/editors/ spec/windows/
SPECS ?= $(filter-out $(SPECS_APART),$(sort $(dir $(wildcard spec/*/*_spec.lua)))) \
  $(wildcard spec/*_spec.lua)

# luajit was built without the sanitizer, whose runtime must be the first library in a process.
ENV_asan = LD_PRELOAD=$(shell $(CC) -print-file-name=libasan.so) \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:handle_sigbus=0 \
  UBSAN_OPTIONS=print_stacktrace=1

CHECKOUT_ENV = SHSTORE_BUILD=$(abspath $(BUILD)) LUA_CPATH='$(abspath $(BUILD))/?.so;;' \
  LUA_PATH='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$(CURDIR)/?/init.lua;;'

.PHONY: test test-asan test-aarch64 test-install test-starts test-interruptions test-models soak c-tests specs test-programs

test: ## install what the specs need, then run them (SPECS=... picks some)
	@scripts/need build data image test
	@$(MAKE) specs

test-asan: ## run the specs under AddressSanitizer and UBSan
	@$(MAKE) specs VARIANT=asan

test-aarch64: all ## run the core's C tests on aarch64, under qemu-user
	@$(MAKE) c-tests BUILD=$(BUILD)/aarch64 CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar
	@QEMU_LD_PREFIX=/usr/aarch64-linux-gnu SPEC_EMULATOR=qemu-aarch64 \
	  SPEC_C_BUILD=$(abspath $(BUILD))/aarch64 $(MAKE) specs SPECS=spec/c

test-install: ## install with make and with LuaRocks into empty trees, and use what is there
	@$(MAKE) specs SPECS=spec/install

# `make test` has forked loaders, and forked and spawned pools.
test-starts: ## run the specs of pools and loaders under the other start methods
	@SHSTORE_START=fresh $(MAKE) specs SPECS="spec/pool spec/loader spec/torch7"
	@SHSTORE_START=spawn $(MAKE) specs SPECS=spec/loader

test-interruptions: ## raise an error, and run a finalizer, at each moment of each call
	@$(MAKE) specs SPECS=spec/interruptions

test-models: ## check the models of the protocols with Spin
	@$(MAKE) specs SPECS=spec/models

SOAK_SECONDS ?= 600

# In the probe build, for its assertions. No probe is armed.
soak: ## run mixed load under random kills and stops, for SOAK_SECONDS
	@SOAK_SECONDS=$(SOAK_SECONDS) $(MAKE) specs VARIANT=probes BUILD=$(BUILD)/probes SPECS=spec/soak

specs: all test-programs
	@$(CHECKOUT_ENV) $(ENV_$(VARIANT)) $(LUAJIT) scripts/run-specs.lua $(SPECS)

C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard spec/c/*_test.c))

# Other files add the doubles and hosts that their specs run.
test-programs: c-tests
	@:

c-tests: $(C_TESTS)
	@:

C_HARNESS := $(BUILD)/spec/c/check.o $(BUILD)/spec/c/$(SYSTEM)/system.o $(BUILD)/core.a
$(C_TESTS): %: %.o $(C_HARNESS)
	$(LINK)

test-programs: $(BUILD)/spec/support/allocator.so
$(BUILD)/spec/support/allocator.so: %.so: %.o
	$(LINK) -shared
