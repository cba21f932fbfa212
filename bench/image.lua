--- Loading JPEGs, beside decoding alone.
local bench = require "bench.support"
local cases = require "bench.cases.image"

for _, form in ipairs(cases.FORMS) do
  local folder, shards = cases.comparisons(form)
  if folder and shards then
    bench.compare(folder)
    bench.compare(shards)
  end
end
