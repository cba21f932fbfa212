# The Python package. python/setup.py runs `python-package`, which adds the compiled half and a copy
# of the library to the folder PACKAGE.

PYTHON ?= $(or $(SHSTORE_PYTHON),python3)
PYTHON_INCLUDE = $(shell '$(PYTHON)' -c 'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard python/native/*.c))
PYTHON_MODULE := $(BUILD)/python/native/_native.abi3.so
PYTHON_SITE := $(abspath $(BUILD))/python/site
PACKAGE ?= $(PYTHON_SITE)/shstore

.PHONY: python python-package python-headers python-if-possible test-python

python: python-package ## build the Python package, for PYTHONPATH=build/python/site
	@cp $(wildcard python/shstore/*.*) '$(PACKAGE)'

python-package: all $(PYTHON_MODULE)
	@rm -rf '$(PACKAGE)/lib' && install -m 755 -D -t '$(PACKAGE)' $(PYTHON_MODULE)
	@$(MAKE) --silent install-runtime DESTDIR='$(PACKAGE)/lib' LIBDIR=/ LUA_LIBDIR=/ BINDIR=/bin LUADIR=/lua

test-python: python simulation ## run all of the Python package's tests (PYTEST_ARGS=... picks some)
	@SHSTORE_BUILD=$(abspath $(BUILD)) PYTHONPATH='$(PYTHON_SITE)' \
	  '$(PYTHON)' -B -m pytest --quiet python/tests $(PYTEST_ARGS)

# Without the package, its benchmarks are skipped, and say so.
peers: python-if-possible
python-if-possible: all
	@$(MAKE) python || :

$(BUILD)/python/%.o $(BUILD)/lint/python/%.tidy: SHS_CFLAGS += -isystem '$(PYTHON_INCLUDE)'
$(PYTHON_OBJECTS): | python-headers
$(PYTHON_MODULE): $(PYTHON_OBJECTS) | $(LIBRARY)
	$(LINK) -shared $(LIBRARY) -Wl,-rpath,'$$ORIGIN/lib'

python-headers:
	@test -e '$(PYTHON_INCLUDE)/Python.h' || \
	  { echo "The headers of $(PYTHON) were not found. On Debian: apt-get install python3-dev"; exit 1; } >&2

-include $(wildcard $(PYTHON_OBJECTS:.o=.d))
