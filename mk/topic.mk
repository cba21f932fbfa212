# The C side of bench/topic.lua.

bench-programs: $(BUILD)/bench/topic/relay.so
$(BUILD)/bench/topic/relay.so: bench/topic/relay.c csrc/include/shstore.h | $(LIBRARY)
	$(call say,CC) $(CC) $(SHS_CFLAGS) -O2 -shared -o $@ $< $(LIBRARY)
