# Kills at every step and fails every call, in a build that has probes.

PROBE_LOG := $(abspath $(BUILD))/probes/fired.log
# Only the whole set of specs can be expected to reach every step.
ALL_PROBE_SPECS := $(if $(filter command line,$(origin SPECS)),,spec/probes)

.PHONY: test-probes

test-probes: ## kill a process at every step, and fail every call (SPECS=... picks some)
	@mkdir -p $(dir $(PROBE_LOG)) && : >$(PROBE_LOG)
	@SPEC_PROBE_LOG=$(PROBE_LOG) $(MAKE) specs VARIANT=probes BUILD=$(BUILD)/probes \
	  $(ALL_PROBE_SPECS:%=SPECS=%)
	@$(LUAJIT) scripts/check-probes.lua $(PROBE_LOG) \
	  $(if $(ALL_PROBE_SPECS),$(shell find csrc -name windows -prune -o -name '*.[ch]' -print))
