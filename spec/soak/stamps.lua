--- Storages whose contents can be checked anywhere: each is filled with one number, its stamp.
local shstore = require "shstore"

local stamps = {}

--- Sizes are spread over the powers of two up to 1 MiB, and a few are larger than a window.
local function random_count()
  return math.random(5000) == 1 and 1e7 or math.floor(2 ^ (math.random() ^ 2 * 18))
end

function stamps.check(storage, stamp)
  local count = #storage
  for _, i in ipairs { 1, count, math.random(count), math.random(count) } do
    if storage[i] ~= stamp then
      error(("element %d of %d is %d, not %d"):format(i, count, storage[i], stamp), 2)
    end
  end
  return storage
end

function stamps.random()
  return math.random(2 ^ 30)
end

---@param method? string
function stamps.new(stamp, method)
  local count = (method or "heap") == "heap" and random_count() or math.random(5000)
  return stamps.check(shstore.new("int32", count, { shared = method }), 0):fill(stamp)
end

--- A job: checks its argument, and answers with a storage and a text of any length.
function stamps.echo(storage, stamp, method)
  stamps.check(storage, stamp)
  return stamps.new(stamp, method), ("x"):rep(stamp % 600)
end

return stamps
