--- Batches of text, and listing a folder. `make bench-peers` puts PyTorch beside them.
local bench = require "bench.support"
local cases = require "bench.cases.data"

cases.tokens(bench.compare)
cases.folder(bench.compare)
