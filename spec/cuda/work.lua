--- Pieces of work for the specs that make each call fail in turn. Each raises when it fails.
local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"

local work = {}

local function must(value, problem)
  return value or error(problem, 0)
end

--- Uses both devices in one process. Raises an error that starts with "wrong" for a wrong value.
function work.alone()
  local host = shstore.new("int32", 20000):pin():fill(5)
  local device = host:to "cuda:1"
  gpu.address(device)
  device:slice(1, 10000):fill(0x01020304)
  device:slice(2, 19999):copy(device:slice(1, 19999))
  local other = device:resize(20001):to "cuda:0"
  local back = must(shstore.open(device:share()))
  local number, handle, _, offset = shstore.cuda.export(other)
  local raw = must(shstore.cuda.open("int32", number, handle, #other, offset))
  shstore.cuda.synchronize()
  for _, storage in ipairs { back, raw } do
    local found = { storage[10001], storage[10002], storage[20001] }
    assert(table.concat(found, " ") == "16909060 5 0", "wrong values")
  end
end

--- A peer that answers each request with a message that holds a storage of its own.
function work.exporter(link)
  while link:receive() do
    local storage = gpu.from("int32", { 4 }, "cuda:1")
    local message = shstore.encode(storage)
    storage:release()
    link:send(message)
  end
  gpu.assert_clean()
end

--- Decodes what `work.exporter` sent. After a failure here, the message must still be good.
function work.receive(message)
  return must(shstore.decode(message))
end

return work
