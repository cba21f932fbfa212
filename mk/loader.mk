# The C loop that bench/loader.lua measures the loader against, at its best for this CPU.

bench-programs: $(BUILD)/bench/loader/loop.so
$(BUILD)/bench/loader/loop.so: bench/loader/loop.c
	$(call say,CC) $(CC) $(SHS_CFLAGS) -O3 -march=native -shared -o $@ $<
