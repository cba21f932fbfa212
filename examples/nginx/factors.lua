-- Answers GET /360 with its prime factors. All workers share one table and one count of requests.
local shstore = require "shstore"

local factors = {}
local requests, largest

-- Runs in the master, whose workers inherit both storages. A reload makes the new Lua state before
-- it closes the old one, so the name is still there to be opened, and it goes when nginx does.
function factors.load(name, path)
  requests = assert(shstore.open(name) or shstore.new("int64", 1, { name = name }))
  largest = assert(shstore.load(path, { mode = "read" }))
end

function factors.answer()
  local number = tonumber(ngx.var.uri:match "^/(%d+)$")
  if not number or number < 2 or number > #largest then
    return ngx.exit(ngx.HTTP_NOT_FOUND)
  end
  local primes, rest = {}, number
  while rest > 1 do
    table.insert(primes, 1, largest[rest])
    rest = rest / largest[rest]
  end
  ngx.say(number, " = ", table.concat(primes, " * "))
  ngx.say(("request %d, from worker %d"):format(requests:atomic_add(1, 1), ngx.worker.pid()))
end

return factors
