# Line coverage of the specs and the probe specs together. Most of the code runs in processes that
# end with _exit or are killed, so both languages keep their counters in a mapped file.

COVERAGE := $(abspath $(BUILD))/coverage
FLAGS_coverage := $(FLAGS_probes) -fprofile-instr-generate -fcoverage-mapping \
  -mllvm -runtime-counter-relocation -Wno-unused-command-line-argument
LUA_COVERAGE_ENV = LUA_COVERAGE=$(COVERAGE)/data/lua LUA_COVERAGE_FILES='$(LUA_SOURCES)'
LLVM_COV_INPUT = -instr-profile=$(COVERAGE)/c.profdata -ignore-filename-regex='spec/|build/|probe' \
  $(COVERAGE)/$(SONAME) -object $(COVERAGE)/bin/shstore

.PHONY: coverage

coverage: ## measure which lines of C and Lua the specs reach; needs clang and llvm
	@rm -rf $(COVERAGE)/data && mkdir -p $(COVERAGE)/data && : >$(COVERAGE)/data/lua
	-@$(LUA_COVERAGE_ENV) LUA_INIT=@$(CURDIR)/scripts/lua-coverage.lua SPEC_TIMEOUT=300 \
	  LLVM_PROFILE_FILE=$(COVERAGE)/data/%c%m.profraw $(MAKE) specs VARIANT=coverage CC=clang \
	  BUILD=$(BUILD)/coverage $(if $(ALL_PROBE_SPECS),SPECS='$(SPECS) $(ALL_PROBE_SPECS)')
	@llvm-profdata merge -o $(COVERAGE)/c.profdata $(COVERAGE)/data/*.profraw
	@llvm-cov show $(LLVM_COV_INPUT) >$(COVERAGE)/c.txt
	@llvm-cov report $(LLVM_COV_INPUT) | awk '$$8 > 0 && NF == 13 \
	  { sub(/.*csrc\//, "", $$1); printf "%-40s %5d %6.1f%%\n", $$1, $$8, 100 - 100 * $$9 / $$8 }'
	@$(LUA_COVERAGE_ENV) $(LUAJIT) scripts/lua-coverage.lua report
	@echo "Each line of C is shown with its count in $(BUILD)/coverage/c.txt."
