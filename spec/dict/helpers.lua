--- What the specs of dictionaries share.
local helpers = {}

--- The options that make a dictionary of each sharing method.
helpers.PLACES = { heap = {}, name = { shared = "name", bytes = 2 ^ 20 } }

--- A time to live that has passed by the next call, and one that outlasts any spec.
helpers.AT_ONCE, helpers.LONG = 1e-9, 3600

--- Its entries as a table. Raises if a key comes twice, or if `#` disagrees.
function helpers.contents(dict)
  local found, count = {}, 0
  for key, value in dict:pairs() do
    assert(found[key] == nil, "a key came twice")
    found[key], count = value, count + 1
  end
  assert(count == #dict, ("pairs gave %d keys of %d"):format(count, #dict))
  return found
end

--- Sets the keys from 1 to `value` until one is refused, and gives how many were not.
function helpers.fill(dict, value, ttl)
  local count = 0
  while true do
    local ok, message, code = dict:set(count + 1, value, ttl)
    if not ok then
      assert(code == "ENOSPC", message)
      return count
    end
    count = count + 1
  end
end

return helpers
