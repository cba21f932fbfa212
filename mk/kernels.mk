# The kernels are written for the vectoriser, which at -O2 skips loops of unknown length, and which
# will not choose between two floating-point results if computing either might trap.
KERNEL_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard csrc/core/convert/*.c))
$(KERNEL_OBJECTS): SHS_CFLAGS += -ftree-vectorize -fno-trapping-math

$(BUILD)/spec/c/convert_test: $(BUILD)/spec/c/convert_model.o
