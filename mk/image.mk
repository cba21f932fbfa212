# What shstore.image needs beyond the rules of addons.mk.

# The portable kernels are written for the vectoriser.
$(BUILD)/addons/image/kernels.o: SHS_CFLAGS += -ftree-vectorize

ifneq ($(filter image,$(ADDONS)),)
test-programs: $(addprefix $(BUILD)/spec/image/,encoder.so malloc_watch.so threads)
endif

$(BUILD)/spec/image/%.so: $(BUILD)/spec/image/%.o
	$(LINK) -shared $(image_LIBS)

$(BUILD)/spec/image/threads: %: %.o
	$(LINK) $(LUAJIT_LIBS)

.SECONDARY: $(addprefix $(BUILD)/spec/image/,encoder.o malloc_watch.o)

$(BUILD)/spec/fuzz/exif: $(BUILD)/addons/image/exif.o
$(BUILD)/spec/fuzz/image: $(filter-out %/module.o,$(image_OBJECTS))
$(BUILD)/spec/fuzz/image: SHS_LDLIBS += $(image_LIBS)
$(foreach name,exif image,$(BUILD)/spec/fuzz/$(name).o $(BUILD)/lint/spec/fuzz/$(name).c.tidy): \
  SHS_CFLAGS += -Iaddons/image
