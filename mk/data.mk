# The data add-on's fuzzer and slow specs.

$(BUILD)/spec/fuzz/data: $(data_OBJECTS)
$(BUILD)/spec/fuzz/data: SHS_LDLIBS += $(data_LIBS)

.PHONY: test-large

test-large: ## save and load files of more than 4 GiB; needs 10 GB of memory
	@$(MAKE) specs SPECS=spec/large
