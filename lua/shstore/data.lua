--- Data sets as they lie on a disk: class folders, tar shards and files of arrays; and samplers.
require("shstore.addon").load("data", "libarchive-dev zlib1g-dev lua-dkjson")

local files = require "shstore.data.files"
local samplers = require "shstore.data.samplers"

return {
  folder = require("shstore.data.folder").find,
  tar = require("shstore.data.tar").items,
  load = files.load,
  save = files.save,
  buckets = samplers.buckets,
  weighted = samplers.weighted,
}
