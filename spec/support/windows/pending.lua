--- Makes a spec pending if it stops because something "is not available on Windows". The library,
--- the harness and `support.require_linux` all say so in those words.
local busted = require "busted"

local function reason_in(problem)
  local text = type(problem) == "table" and problem.message or problem
  return type(text) == "string" and text:match "[^:\n]* not available on Windows"
end

local function with_traceback(problem)
  return type(problem) == "string" and debug.traceback(problem, 2) or problem
end

local function guard(element, make_pending)
  local body = element.run
  local function run()
    local ok, problem = xpcall(body, with_traceback)
    local reason = not ok and reason_in(problem)
    if reason then
      make_pending((reason:gsub("^ ", "")))
    elseif not ok then
      error(problem, 0)
    end
  end
  -- A file's body is an object that busted also asks for its error messages.
  element.run = type(body) == "table" and setmetatable({}, { __index = body, __call = run }) or run
  return nil, true
end

busted.subscribe({ "test", "start" }, function(element)
  return guard(element, function(reason)
    element.env.pending(reason)
  end)
end)

for _, block in ipairs { "file", "describe" } do
  busted.subscribe({ block, "start" }, function(element)
    return guard(element, function(reason)
      busted.it("has more specs", function()
        error(reason, 0)
      end)
    end)
  end)
end
