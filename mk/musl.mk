# The core on musl, the C library of Alpine.

.PHONY: test-musl

test-musl: all ## build the core with musl-gcc, and run its C tests
	@scripts/need musl
	@$(MAKE) c-tests $(BUILD)/musl/bin/shstore BUILD=$(BUILD)/musl CC=musl-gcc
	@SPEC_C_BUILD=$(abspath $(BUILD))/musl $(MAKE) specs SPECS=spec/c
