# The kernels are written for the vectoriser, which at -O2 skips loops of unknown length, and which
# will not choose between two floating-point results if computing either might trap.
KERNEL_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,csrc/core/convert.c $(wildcard csrc/core/kernels_*.c))
$(KERNEL_OBJECTS): SHS_CFLAGS += -ftree-vectorize -fno-trapping-math

test-programs: $(BUILD)/spec/convert/check
$(BUILD)/spec/convert/check: $(addprefix $(BUILD)/,spec/convert/check.o spec/convert/model.o core.a)
	$(LINK)
