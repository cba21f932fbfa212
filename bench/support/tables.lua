--- A large Lua heap, as a program has that keeps a record for each file of its data set.
local tables = {}

--- Records that take about `bytes` of the Lua heap, for as long as the result is kept.
---@param bytes number
---@return table[]
function tables.make(bytes)
  collectgarbage()
  local records, goal = {}, collectgarbage "count" + bytes / 1024
  while collectgarbage "count" < goal do
    for i = #records + 1, #records + 10000 do
      records[i] =
        { path = ("train/n%08d/%d.JPEG"):format(i % 1000, i), label = i % 1000, index = i }
    end
  end
  collectgarbage()
  return records
end

return tables
