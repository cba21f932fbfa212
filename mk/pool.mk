# The OpenMP loop that bench/pool.lua measures parallel_for against.

bench-programs: $(BUILD)/bench/pool/openmp.so
$(BUILD)/bench/pool/openmp.so: bench/pool/openmp.c
	$(call say,CC) $(CC) $(SHS_CFLAGS) -O2 -fopenmp -shared -o $@ $<
$(BUILD)/lint/bench/pool/openmp.c.tidy: SHS_CFLAGS += -fopenmp
