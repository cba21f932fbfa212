# CUDA. The library needs no toolkit. Where there is one, the build checks the library's own
# declarations against it, and the specs get a test double of the runtime.

CUDA_HOME ?= $(firstword $(CUDA_PATH) $(wildcard /usr/local/cuda /opt/cuda))
CUDA_INCLUDE := $(CUDA_HOME)/include
CUDA_HEADERS := $(addprefix $(CUDA_INCLUDE)/,cuda.h cuda_runtime_api.h crt/host_defines.h)

ifeq ($(wildcard $(CUDA_HEADERS)),$(CUDA_HEADERS))
all: $(BUILD)/spec/cuda/declarations.o
test-programs: $(BUILD)/spec/cuda/libcudart-double.so
else
$(BUILD)/lint/spec/cuda/%.c.tidy:
	@:
endif

$(BUILD)/spec/cuda/%.o $(BUILD)/lint/spec/cuda/%.tidy: SHS_CFLAGS += -isystem $(CUDA_INCLUDE)

# Bound to itself, so that a real runtime in the same process cannot stand in for part of it.
$(BUILD)/spec/cuda/libcudart-double.so: $(call objects_in,spec/cuda/double)
	$(LINK) -shared -Wl,-Bsymbolic

test-programs: $(BUILD)/spec/cuda/threads
$(BUILD)/spec/cuda/threads: %: %.o $(ARCHIVE)
	$(LINK)

.PHONY: test-gpu bench-gpu gpu

test-gpu: gpu ## run the CUDA specs on a real GPU (SHSTORE_PYTHON=... has PyTorch)
	@SPEC_GPU=1 SPEC_JOBS=1 $(MAKE) specs SPECS=$(if $(filter command line,$(origin SPECS)),'$(SPECS)',spec/cuda)

bench-gpu: gpu ## time device storages on a real GPU, beside raw cudart and PyTorch
	@$(MAKE) bench BENCHES=bench/gpu/cuda.lua

gpu: all
	@$(CHECKOUT_ENV) $(LUAJIT) -e 'local ok, reason = require("shstore").cuda.available() '\
	'if not ok then io.stderr:write("This needs a GPU: ", reason, "\n") os.exit(1) end'
