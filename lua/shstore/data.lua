--- Data sets as they lie on a disk: class folders, tar shards and files of arrays; and samplers.
require("shstore.addon").load("data", "libarchive-dev zlib1g-dev lua-dkjson")

local samplers = require "shstore.data.samplers"

return {
  folder = require("shstore.data.folder").find,
  tar = require("shstore.data.tar").items,
  buckets = samplers.buckets,
  weighted = samplers.weighted,
}
