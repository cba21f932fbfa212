-- Lua workers fill a batch of images, and a Python script reads it as a tensor. Nothing is copied.
--
--     SHSTORE_PYTHON=/path/to/python luajit examples/pytorch_batch.lua
local pytorch = require "shstore.pytorch"
local shstore = require "shstore"

local COUNT, SIDE = 64, 28

-- PyTorch finds memory by name, so the batch has one from the start.
local batch = shstore.new("float32", { COUNT, SIDE, SIDE }, { shared = "name" })

local pool = shstore.pool { workers = 2, scoped = true }
pool:parallel_for(COUNT, function(first, last)
  for index = first, last do
    batch:row(index):fill(index)
  end
end)
pool:close()

local function quoted(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

local function run(words)
  for i, word in ipairs(words) do
    words[i] = quoted(word)
  end
  local status = os.execute(table.concat(words, " "))
  assert(status == 0 or status == true, "Python failed")
end

local python = os.getenv "SHSTORE_PYTHON"
if not python then
  print "The batch is ready. Set SHSTORE_PYTHON to a Python with PyTorch to have it read."
  return
end

local script = arg[0]:gsub("%.lua$", ".py")
local manager, name, nbytes = pytorch.export(batch)
run { python, script, manager, name, nbytes, batch:type(), unpack(batch:shape()) }

print(("Lua sees that Python centred it: the first value is now %g"):format(batch[1]))
assert(batch[1] == 1 - (COUNT + 1) / 2)
