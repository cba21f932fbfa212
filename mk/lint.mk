# The formatters and linters. `make lint FILES="a.c b.lua"` checks only those.

FILES ?= $(shell find $(wildcard csrc addons lua python spec bench examples scripts .ci) -type f)
C_FILES = $(filter %.c %.h %.cpp,$(FILES))
LUA_FILES = $(filter %.lua,$(FILES))
PYTHON_FILES = $(filter %.py %.pyi,$(FILES))
SHELL_FILES = $(shell grep -ls '^.!/.*[/ ]\(ba\)\?sh$$' $(FILES) /dev/null)

# $(call with,PROGRAM,OPTIONS,FILES) runs a tool, unless there is nothing to run it on.
with = $(if $(strip $(3)),$(call require,$(1)) && $(1) $(2) $(3),:)
require = { command -v $(1) >/dev/null || \
  { echo "$(1) is not installed; docs/internals/testing.md says where to get it" >&2; exit 1; }; }

LINTERS := lint-format lint-lua lint-types lint-python lint-shell lint-layers lint-tidy
.PHONY: lint format $(LINTERS)

lint: ## check format, style, types and layering (FILES=... picks some)
	@$(MAKE) --keep-going $(LINTERS)

format: ## reformat the code (FILES=... picks some)
	@$(call with,clang-format,-i,$(C_FILES))
	@$(call with,stylua,,$(LUA_FILES))
	@$(call with,ruff,format --quiet,$(PYTHON_FILES))

lint-format:
	@$(call with,clang-format,--dry-run --Werror,$(C_FILES))
	@$(call with,stylua,--check,$(LUA_FILES))
	@$(call with,ruff,format --quiet --diff,$(PYTHON_FILES))

lint-lua:
	@$(call with,luacheck,--quiet --no-color --formatter plain,$(LUA_FILES))

lint-python:
	@$(call with,ruff,check --quiet,$(PYTHON_FILES))
	@$(call with,mypy,--no-error-summary,$(filter-out spec/% python/tests/%,$(PYTHON_FILES)))

lint-shell:
	@$(call with,shellcheck,,$(SHELL_FILES))

lint-types:
ifneq ($(filter lua/%,$(LUA_FILES)),)
	@$(call require,lua-language-server) && mkdir -p $(BUILD)/lint
	@lua-language-server --check=lua --checklevel=Warning --configpath=$(CURDIR)/.luarc.json \
	  --logpath=$(abspath $(BUILD))/lint >$(BUILD)/lint/types.txt || \
	  { tr '\r' '\n' <$(BUILD)/lint/types.txt | grep -v '^\([ >=]*$$\|[>=]* *[0-9]*/[0-9]\)'; exit 1; }
endif

lint-layers: all
	@$(LUAJIT) scripts/check-layers.lua $(BUILD) $(C_FILES) $(LUA_FILES)

lint-tidy: $(patsubst %,$(BUILD)/lint/%.tidy,$(filter %.c,$(FILES)))
	@:

# A third of the analyser's usual paths for each function, which keeps CI within its time.
ANALYSER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=75000

# With the probes on, the analyser also follows the paths on which a call fails.
$(BUILD)/lint/%.tidy: % .clang-tidy $(filter %.h,$(C_SOURCES)) $(wildcard addons/*/*.h python/*/*.h)
	@$(call require,clang-tidy) && mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(SHS_CFLAGS) $(LUAJIT_CFLAGS) $(FLAGS_probes) $(ANALYSER_BUDGET) >$@ 2>&1 || \
	  { grep -v 'warnings\? generated' $@; exit 1; }
