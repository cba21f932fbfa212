--- The loaders of bench/cases, as the script that Python's Loader runs: of Fashion-MNIST, or of the
--- JPEGs in a folder.
local folder = ...
if folder then
  return require("bench.cases.image").folder_options(folder)
end
local cases = require "bench.cases.loader"
return cases.options(cases.fashion(), "batch")
