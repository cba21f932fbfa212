--- The spec that is running, as the other helpers see it.
local scope = {}

-- What is deferred outside any spec, as in `setup`, lasts until the run ends.
local cleanups = { {} }

--- Stops the spec and reports it as pending. The harness points this at busted's own.
---@type fun(reason: string)
scope.skip = function(reason)
  error("cannot run here: " .. reason, 0)
end

--- Runs `cleanup` when the spec ends, however it ends, and before leaks are looked for.
---@param cleanup function
function scope.defer(cleanup)
  table.insert(cleanups[#cleanups], cleanup)
end

function scope.enter()
  cleanups[#cleanups + 1] = {}
end

---@return string[] problems the errors of the cleanups that failed
function scope.leave()
  local problems, list = {}, cleanups[#cleanups]
  while #list > 0 do
    local ok, problem = pcall(table.remove(list))
    if not ok then
      problems[#problems + 1] = tostring(problem)
    end
  end
  cleanups[math.max(#cleanups, 2)] = nil
  return problems
end

return scope
