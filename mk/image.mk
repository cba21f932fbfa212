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

USERS_OF_INTERNALS := spec/fuzz/exif spec/fuzz/image bench/image/decode
$(USERS_OF_INTERNALS:%=$(BUILD)/%.o) $(USERS_OF_INTERNALS:%=$(BUILD)/lint/%.c.tidy): \
  SHS_CFLAGS += -Iaddons/image

ifneq ($(filter image,$(ADDONS)),)
bench-programs: $(BUILD)/bench/image/decode.so $(BUILD)/spec/image/encoder.so
endif

$(BUILD)/bench/image/decode.so: $(BUILD)/bench/image/decode.o $(BUILD)/addons/image/crop.o \
  $(BUILD)/addons/image/context.o
	$(LINK) -shared $(image_LIBS)

PHOTOGRAPHS := $(BUILD)/photographs
FOLDER ?= $(PHOTOGRAPHS)

.PHONY: demo-images

demo-images: ## load a FOLDER of class folders (Debian's photographs), and save one augmented batch
	@scripts/need build data image $(if $(filter $(PHOTOGRAPHS),$(FOLDER)),photographs)
	@$(MAKE) all $(filter $(PHOTOGRAPHS),$(FOLDER))
	@$(CHECKOUT_ENV) $(LUAJIT) examples/images/demo.lua "$(FOLDER)" $(BUILD)/batch.png

# Each package is a class.
.PHONY: $(PHOTOGRAPHS)
$(PHOTOGRAPHS):
	@mkdir -p $@/lomiri && ln -sf /usr/share/backgrounds/*_by_*.jpg $@/lomiri
	@ln -sfn /usr/share/backgrounds/mate/nature $@/mate
	@echo "The photographs are from Debian's lomiri-wallpapers-16.04 (CC BY 4.0, CC BY-SA 4.0 and CC0)"
	@echo "and mate-backgrounds (GPL 2+). Their copyright files in /usr/share/doc name each photographer."
