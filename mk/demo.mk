.PHONY: demo run

demo: ## install what the demo needs, then run it
	@scripts/need build data image demo
	@$(MAKE) run SCRIPT=examples/demo.lua

run: all ## run SCRIPT=path.lua with this checkout's modules
	@$(CHECKOUT_ENV) $(ENV_$(VARIANT)) $(LUAJIT) $(SCRIPT)
