# Each spec/fuzz/NAME.c is a libFuzzer target, seeded from spec/fuzz/seeds/NAME/ and
# spec/fuzz/NAME.dict where those exist. What it finds is kept in build/fuzz/.

FUZZERS ?= $(basename $(notdir $(wildcard spec/fuzz/*.c)))
FUZZ_SECONDS ?= 10
FLAGS_fuzz := $(FLAGS_asan) -fsanitize=fuzzer-no-link

.PHONY: fuzz run-fuzzers

fuzz: ## fuzz each parser for FUZZ_SECONDS (FUZZERS=... picks some); needs clang
	@$(MAKE) run-fuzzers VARIANT=fuzz CC=clang

run-fuzzers: $(FUZZERS:%=run-fuzzer-%)
	@:

$(FUZZERS:%=run-fuzzer-%): run-fuzzer-%: $(BUILD)/spec/fuzz/%
	@mkdir -p $(BUILD)/corpus/$*
	@$(CHECKOUT_ENV) $< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=$(BUILD)/$*- \
	  $(addprefix -dict=,$(wildcard spec/fuzz/$*.dict)) $(BUILD)/corpus/$* \
	  $(wildcard spec/fuzz/seeds/$*) 2>$<.log || { tail -n 60 $<.log; exit 1; }
	@sed -n 's/^Done /$*: /p' $<.log

# Not the archive, from which the linker would leave out the files that only define a content.
$(FUZZERS:%=$(BUILD)/spec/fuzz/%): %: %.o $(CORE_OBJECTS) $(BINDING_OBJECTS)
	$(LINK) -fsanitize=fuzzer -Wl,--export-dynamic,--no-as-needed $(LUAJIT_LIBS)
