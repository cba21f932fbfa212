# The benchmarks. `make bench BENCHES=bench/pool.lua` runs one file of them.

BENCHES ?= $(sort $(wildcard bench/*.lua))

.PHONY: bench bench-programs

bench: all bench-programs ## run the benchmarks (BENCHES=... picks some); JSON goes to build/bench/
	@mkdir -p $(BUILD)/bench
	@for file in $(BENCHES); do \
	  $(CHECKOUT_ENV) BENCH_JSON=$(BUILD)/bench/$$(basename $$file .lua).json $(LUAJIT) $$file || exit; \
	done

bench-programs:
	@:
