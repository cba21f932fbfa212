local support = require "spec.support"

local function is_named_by_a_spec(path)
  return support.run({ "grep", "-rqF", "--include=*.lua", path, "spec" }).ok
end

describe("the example", function()
  for _, name in ipairs(support.list_directory "examples") do
    local path = "examples/" .. name
    if name:find "%.lua$" then
      it(name .. " runs", function()
        support.start(path):get()
      end)
    elseif #support.list_directory(path) > 0 then
      it(name .. " has a spec of its own", function()
        assert.is_true(is_named_by_a_spec(path))
      end)
    end
  end
end)
