# Line coverage of the specs and the probe specs together. Most of the code runs in processes that
# end with _exit or are killed, so both languages keep their counters in a mapped file.

COVERAGE := $(abspath $(BUILD))/coverage
FLAGS_coverage := $(FLAGS_probes) -fprofile-instr-generate -fcoverage-mapping \
  -mllvm -runtime-counter-relocation -Wno-unused-command-line-argument
lua_coverage = $(LUAJIT) scripts/lua-coverage.lua $(1) $(COVERAGE)/counts $(LUA_SOURCES)
LLVM_COV_INPUT = -instr-profile=$(COVERAGE)/c.profdata -ignore-filename-regex='spec/|build/|probe' \
  $(COVERAGE)/$(SONAME) -object $(COVERAGE)/bin/shstore

# The stub has no code, and the profiler's runtime would complain of that in every process.
$(MODULE): private FLAGS_coverage :=

.PHONY: coverage

coverage: ## measure which lines of C and Lua the specs reach; needs clang and llvm
	@rm -rf $(COVERAGE)/counts && $(call lua_coverage,prepare)
	-@SPEC_MODULES=$(COVERAGE)/counts/lua SPEC_TIMEOUT=300 \
	  LLVM_PROFILE_FILE=$(COVERAGE)/counts/%c%m.profraw $(MAKE) specs VARIANT=coverage CC=clang \
	  BUILD=$(BUILD)/coverage $(if $(ALL_PROBE_SPECS),SPECS='$(SPECS) $(ALL_PROBE_SPECS)')
	@llvm-profdata merge -o $(COVERAGE)/c.profdata $(COVERAGE)/counts/*.profraw
	@llvm-cov show $(LLVM_COV_INPUT) >$(COVERAGE)/c.txt
	@llvm-cov report $(LLVM_COV_INPUT) | awk '$$8 > 0 && NF == 13 \
	  { sub(/.*csrc\//, "", $$1); printf "%-40s %5d %6.1f%%\n", $$1, $$8, 100 - 100 * $$9 / $$8 }'
	@$(call lua_coverage,report)
	@echo "Each line of C is shown with its count in $(BUILD)/coverage/c.txt."
