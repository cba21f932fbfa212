# The benchmarks beside other libraries, and the chart and tables that are made from the figures.

ICEORYX_HEADER := $(lastword $(wildcard $(addsuffix /include/iceoryx/v2.*/iceoryx_binding_c/api.h, \
  /usr /usr/local)))
ICEORYX_INCLUDE := $(ICEORYX_HEADER:%/iceoryx_binding_c/api.h=%)
ICEORYX_PEER := $(if $(ICEORYX_HEADER),$(BUILD)/bench/peers/iceoryx)

.PHONY: bench-peers peers chart

bench-peers: ## install iceoryx, then time shstore beside it, PyTorch (SHSTORE_PYTHON=...) and others
	@scripts/need build data image peers photographs
	@$(MAKE) peers

peers: all bench-programs $(ICEORYX_PEER)
	@mkdir -p $(BUILD)/bench
	@$(CHECKOUT_ENV) BENCH_ICEORYX=$(ICEORYX_PEER) BENCH_JSON=$(BUILD)/bench/peers.json \
	  $(LUAJIT) bench/peers/compare.lua

chart: ## redraw the chart and the tables of docs/performance.md from build/bench/*.json
	@scripts/need lua-dkjson && mkdir -p docs/images
	@$(CHECKOUT_ENV) $(LUAJIT) bench/publish/main.lua $(BUILD)/bench docs

ifdef ICEORYX_HEADER
$(ICEORYX_PEER).o $(BUILD)/lint/bench/peers/iceoryx.c.tidy: SHS_CFLAGS += \
  -isystem $(ICEORYX_INCLUDE) -DICEORYX_VERSION='"$(patsubst v%,%,$(notdir $(ICEORYX_INCLUDE)))"'
$(ICEORYX_PEER): %: %.o
	$(LINK) -liceoryx_binding_c
else
$(BUILD)/lint/bench/peers/iceoryx.c.tidy:
	@:
endif
