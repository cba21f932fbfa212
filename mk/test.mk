# The specs. `make test SPECS=spec/pool` runs some of them.

# The specs of these directories need another build or take long, and have targets of their own.
SPECS_APART := spec/probes/ spec/install/
SPECS ?= $(filter-out $(SPECS_APART),$(sort $(dir $(wildcard spec/*/*_spec.lua)))) \
  $(wildcard spec/*_spec.lua)

# luajit was built without the sanitizer, whose runtime must be the first library in a process.
ENV_asan = LD_PRELOAD=$(shell $(CC) -print-file-name=libasan.so) \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:handle_sigbus=0 \
  UBSAN_OPTIONS=print_stacktrace=1

CHECKOUT_ENV = SHSTORE_BUILD=$(abspath $(BUILD)) LUA_CPATH='$(abspath $(BUILD))/?.so;;' \
  LUA_PATH='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$(CURDIR)/?/init.lua;;'

.PHONY: test test-asan specs test-programs

test: ## install what the specs need, then run them (SPECS=... picks some)
	@scripts/need build test
	@$(MAKE) specs

test-asan: ## run the specs under AddressSanitizer and UBSan
	@$(MAKE) specs VARIANT=asan

specs: all test-programs
	@$(CHECKOUT_ENV) $(ENV_$(VARIANT)) $(LUAJIT) scripts/run-specs.lua $(SPECS)

C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard spec/c/*_test.c))

# Other files add the doubles and hosts that their specs run.
test-programs: $(C_TESTS)
	@:

$(C_TESTS): %: %.o $(BUILD)/spec/c/check.o $(BUILD)/core.a
	$(LINK)
