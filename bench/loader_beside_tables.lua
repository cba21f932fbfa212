--- The loader again, in a program with a large Lua heap.
require("bench.support").run_beside_tables "bench/loader.lua"
