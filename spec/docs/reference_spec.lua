local markdown = require "spec.support.markdown"
local shstore = require "shstore"
local support = require "spec.support"

local reference = ""
for _, page in ipairs(markdown.pages "docs/reference") do
  reference = reference .. support.read_file(page)
end

-- The functions among `members` that the reference does not show after `prefix`, a Lua pattern.
local function undocumented(prefix, members)
  local missing, functions = {}, 0
  for name, value in pairs(members) do
    if type(value) == "function" and not name:find "^_" then
      functions = functions + 1
      missing[#missing + 1] = not reference:find(prefix .. name .. "%f[^%w_]") and name or nil
    end
  end
  assert(functions > 0, "no functions were found")
  table.sort(missing)
  return missing
end

local MODULES = {
  shstore = shstore,
  cuda = shstore.cuda,
  data = require "shstore.data",
  image = require "shstore.image",
  pytorch = require "shstore.pytorch",
  threads = require "shstore.threads",
}

-- Each gives an object of one public class.
local CLASSES = {
  channel = shstore.channel,
  condition = shstore.condition,
  d = shstore.dict,
  loader = function()
    return shstore.loader { size = 0, workers = 0, sample = tostring }
  end,
  mutex = shstore.mutex,
  pool = function()
    return shstore.pool { workers = 0 }
  end,
  future = function()
    return shstore.pool({ workers = 0 }):submit(function() end)
  end,
  topic = shstore.topic,
  transform = function()
    return MODULES.image.transform { size = 1 }
  end,
  ["weak reference"] = function()
    return shstore.new("uint8", 1):weak()
  end,
}

-- What the reference calls an object, where that is not the name of its class.
local SHORT_NAMES =
  { channel = "ch", condition = "c", mutex = "m", transform = "t", ["weak reference"] = "w" }

-- These are shown once for three classes, on an object called x.
local COMMON_METHODS = { "release", "share", "sharing" }
local HAS_COMMON_METHODS =
  { channel = true, condition = true, d = true, mutex = true, topic = true }

-- Classes whose tables are at hand. Each is called in place of its `new`.
local THREADS_CLASSES = {
  condition = MODULES.threads.Condition,
  mutex = MODULES.threads.Mutex,
  pool = MODULES.threads.Threads,
  queue = require "shstore.threads.queue",
  thread = MODULES.threads.Thread,
}

describe("the reference", function()
  for name, module in pairs(MODULES) do
    it("has every function of " .. name, function()
      assert.same({}, undocumented(name .. "%.", module))
    end)
  end

  it("has every method of a storage", function()
    assert.same({}, undocumented("%f[%w]s:", require("shstore.native.storage").methods))
  end)

  for name, class in pairs(THREADS_CLASSES) do
    it("has every method of a " .. name .. " of shstore.threads", function()
      local methods = {}
      for key, value in pairs(class) do
        methods[key] = key ~= "new" and key ~= "serialization" and value or nil
      end
      assert.same({}, undocumented(name .. ":", methods))
    end)
  end

  -- From its source, since it loads only where Torch7 is installed.
  it("has every function of shstore.torch", function()
    local functions = {}
    for name in support.read_file("lua/shstore/torch.lua"):gmatch "\nfunction adapter%.([%w_]+)" do
      functions[name] = print
    end
    assert.same({}, undocumented("`", functions))
  end)

  it("has the methods that channels, mutexes and conditions have in common", function()
    for _, name in ipairs(COMMON_METHODS) do
      assert.matches("`x:" .. name .. "%f[^%w_]", reference)
    end
  end)

  for name, make in pairs(CLASSES) do
    it("has every method of a " .. name, function()
      local methods = debug.getmetatable(make()).__index
      local missing = undocumented("%f[%w]" .. (SHORT_NAMES[name] or name) .. ":", methods)
      assert.same(HAS_COMMON_METHODS[name] and COMMON_METHODS or {}, missing)
    end)
  end
end)
