# The data add-on's fuzzer.

$(BUILD)/spec/fuzz/data: $(data_OBJECTS)
$(BUILD)/spec/fuzz/data: SHS_LDLIBS += $(data_LIBS)
