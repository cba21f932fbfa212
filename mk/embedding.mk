# A C host with Lua states of its own, which the specs of spec/embedding run.

EMBEDDING_HOST := $(BUILD)/spec/embedding/host
EMBEDDING_OBJECTS := $(addprefix $(BUILD)/spec/embedding/,host.o values.o guest.o workers.o)

.PHONY: test-tsan tsan-scenes

# It links the archive and exports nothing, so it shows that a host needs no file of ours.
test-programs: $(EMBEDDING_HOST)
$(EMBEDDING_HOST): $(EMBEDDING_OBJECTS) $(ARCHIVE)
	$(LINK) -Wl,--no-as-needed $(LUAJIT_LIBS)

# On Windows it is a program with a window and no console, as a game is.
ifeq ($(SYSTEM),windows)
windows-test-programs: $(BUILD)/bin/spec/embedding/host.exe
$(BUILD)/bin/spec/embedding/host.exe: $(EMBEDDING_OBJECTS) $(BUILD)/bin/shstore.dll
	$(LINK) -mwindows $(BUILD)/shstore.lib $(WINDOWS_TOOLS)/bin/lua51.dll -l:libwinpthread.a
endif

test-tsan: ## run a host with a Lua state on each of several threads under ThreadSanitizer
	@$(MAKE) tsan-scenes VARIANT=tsan BUILD=$(BUILD)/tsan

# The sanitizer's layout does not allow for the address randomisation of recent kernels. Scenes
# that fork are left out: it does not follow a child of a process that has threads.
tsan-scenes: $(EMBEDDING_HOST) $(PROGRAMS)
	@SHSTORE_MANAGER=$(abspath $(PROGRAMS)) TSAN_OPTIONS=halt_on_error=1 \
	  $$(setarch -R true 2>/dev/null && echo setarch -R) $(EMBEDDING_HOST) threads
	@echo "ThreadSanitizer found nothing"
