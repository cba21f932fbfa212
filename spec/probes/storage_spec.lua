local ffi = require "ffi"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

describe("when an allocation or a system call fails", function()
  local WORK = {
    new = "return s:new(100)",
    from = "return shstore.from('int8', { 1, 2 }, { shared = method })",
    from_buffer = "return shstore.from_buffer('int8', s, { shared = false })",
    wrap = "return shstore.wrap('int8', ffi.new 'char[4]', 4)",
    clone = "return s:clone { shared = method }",
    resize = "return s:resize(5000)",
    ["an overlapping copy"] = "return s:slice(2):copy(s:slice(1, #s - 1), 2)",
    ["a gather in place"] = "return s:gather(s, rows)",
  }
  for name, source in pairs(WORK) do
    it(name .. " raises, and leaves the storage as it was", function()
      local work, rows = assert(load("local s, rows, shstore, ffi, method = ... " .. source)), {}
      for k = 1, 1000 do
        rows[k] = 1001 - k
      end
      probes.each_call({ action = "fail_onward" }, function(probe)
        local s = shstore.from("int32", rows)
        local ok, result = probe:pcall(work, s, rows, shstore, ffi, support.FD_OR_NAME)
        if not ok then
          assert.is_truthy(probe:fired())
          assert.matches("%a+ %a+", result)
          assert.same(rows, s:totable())
        end
      end)
    end)
  end
end)
