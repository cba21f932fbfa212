# The hosts under examples/, which the specs of spec/hosts run.

SIMULATION := $(BUILD)/examples/simulation/host

.PHONY: simulation

simulation: all $(SIMULATION) ## build the C host of examples/simulation
	@:

test-programs: $(SIMULATION)
$(SIMULATION).o: SHS_CFLAGS += $(LUAJIT_CFLAGS)
$(SIMULATION): $(SIMULATION).o | $(LIBRARY)
	$(LINK) $(LIBRARY) -Wl,-rpath,'$$ORIGIN/../..' $(LUAJIT_LIBS)
