# What an editor shows of the library.

.PHONY: test-editors

test-editors: ## ask lua-language-server about every public function, method and option
	@$(call require,lua-language-server)
	@$(MAKE) specs SPECS=spec/editors
