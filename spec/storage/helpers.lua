local assert = require "luassert"

local helpers = {}

helpers.INTEGER_TYPES = { "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64" }
helpers.FLOAT_TYPES = { "float16", "bfloat16", "float32", "float64" }
helpers.TYPES = { unpack(helpers.INTEGER_TYPES) }
for _, name in ipairs(helpers.FLOAT_TYPES) do
  table.insert(helpers.TYPES, name)
end

--- Asserts that `fn` raises a message with `text` in it, blamed on one of its own lines.
function helpers.refuses(text, fn)
  local ok, problem = pcall(fn)
  assert(not ok, "nothing was raised; expected: " .. text)
  assert.matches(text, problem, 1, true)
  local info = debug.getinfo(fn, "S")
  local file, line = problem:match "^(.-):(%d+): "
  assert.equal(info.short_src, file)
  line = tonumber(line)
  assert(line >= info.linedefined and line <= info.lastlinedefined, problem)
end

--- The same for a call, which it makes from a line of its own.
function helpers.refuses_call(text, fn, ...)
  local arguments = { n = select("#", ...), ... }
  helpers.refuses(text, function()
    fn(unpack(arguments, 1, arguments.n))
  end)
end

return helpers
