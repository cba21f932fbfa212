--- Checking how a call failed, and what is left once the garbage has gone.
local outcomes = {}

--- Raises unless the rest is `nil, message, code` with this code and a message that matches.
function outcomes.assert_fails(code, pattern, result, message, actual_code)
  assert(result == nil, "the call succeeded")
  assert(actual_code == code, ("expected %s, got %s: %s"):format(code, actual_code, message))
  assert(message:find(pattern), ("expected '%s' in: %s"):format(pattern, message))
end

--- Raises unless `fn(...)` does, and gives the error.
function outcomes.error_of(fn, ...)
  local ok, problem = pcall(fn, ...)
  assert(not ok, "expected an error")
  return problem
end

--- The second cycle takes what only the first one's finalizers let go of.
function outcomes.collect()
  collectgarbage()
  collectgarbage()
end

--- The bytes of the heap that are held by anything but garbage.
function outcomes.live_bytes()
  outcomes.collect()
  return require("shstore").stats().live_bytes
end

return outcomes
