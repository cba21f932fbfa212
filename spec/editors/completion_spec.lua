-- Walks from a module to every function, to the objects that those return and to their methods.
-- At each step, what the editor offers must be what the running library has.
local open_editor = require "spec.editors.editor"
local storage_methods = require("shstore.native.storage").methods
local support = require "spec.support"

-- Arguments for the calls that need some: to make an object, or to get as far as their options.
local ARGUMENTS = {
  decode = { '""' },
  encode = { "1" },
  from = { '"int8"', "{}" },
  from_buffer = { '"int8"', '""' },
  imap = { "print", "{}" },
  load = { '"absent"' },
  loader = { "{ size = 0, workers = 0, sample = print }" },
  map = { '"int8"', '"absent"' },
  new = { '"int8"', "1" },
  open = { '"absent"' },
  pool = { "{ workers = 0 }" },
  read = { '"int8"', '"absent"' },
  register = { '"name"', "{}" },
  share = { '"name"' },
  strings = { "{}" },
  struct = { '"int a;"' },
  submit = { "os.time" },
}

local PRELUDE = 'local shstore = require "shstore"; local _ = '

local function evaluate(expression)
  return pcall(assert(load(PRELUDE .. expression .. " return _")))
end

local function sorted_keys(set)
  local keys = {}
  for key in pairs(set) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

--- The methods of an object. One that can be indexed by number has some of a storage's.
local function methods_of(object)
  local index, methods = debug.getmetatable(object).__index, {}
  for name in pairs(type(index) == "table" and index or storage_methods) do
    methods[name] = not name:find "^__" and type(object[name]) == "function" and object[name] or nil
  end
  return methods
end

--- The place of the parameter for options, among those that a caller writes.
local function place_of_options(signature, is_method)
  local parameters = signature:gsub("^%(%a+%)", ""):match "%b()" or "()"
  local place = 0
  for name in parameters:sub(2, -2):gsub("%b()", ""):gsub("%b{}", ""):gmatch "([%w_.]+)[^,]*" do
    place = place + (is_method and name == "self" and 0 or 1)
    if name == "options" or name == "hooks" then
      return place
    end
  end
end

--- The class of the first result, if it is one of the library's.
local function class_of_result(signature)
  local results = signature:gsub("^%(%a+%)", ""):match "%b()%s*[-:>]+%s*(.*)" or ""
  return (results .. " "):match "^%(?(shstore%.[%w.]+)[^|%w.]"
end

local Walk = {}
Walk.__index = Walk

function Walk:complain(format, ...)
  table.insert(self.problems, format:format(...))
end

--- Gives the completions between `before` and `after`, which must be those of `real`.
function Walk:compare(real, before, after)
  local offered = self.editor:complete(PRELUDE .. before, after)
  for _, name in ipairs(sorted_keys(real)) do
    self.count = self.count + 1
    if not offered[name] then
      self:complain("%s%s does not complete", before, name)
    elseif offered[name].signature:find ": unknown$" then
      self:complain("%s%s has no type", before, name)
    elseif not offered[name].doc then
      self:complain("%s%s has no comment", before, name)
    end
  end
  for _, name in ipairs(sorted_keys(offered)) do
    if real[name] == nil and not name:find "^__" then
      self:complain("%s%s completes, but does not exist", before, name)
    end
  end
  return offered
end

--- A call names its options when it refuses one.
function Walk:options(callee, arguments, place)
  local before = callee .. "("
  for i = 1, place - 1 do
    before = before .. (arguments[i] or "nil") .. ", "
  end
  local _, problem = evaluate(before .. "{ no_such_option = true })")
  local listed, options = tostring(problem):match "the options are (.-)%)", {}
  if not listed then
    return self:complain("%s needs an entry in ARGUMENTS: %s", callee, tostring(problem))
  end
  for name in listed:gmatch "%a[%w_]*" do
    options[name] = true
  end
  self:compare(options, before .. "{ ", " })")
end

function Walk:result(callee, arguments)
  local call = ("%s(%s)"):format(callee, table.concat(arguments, ", "))
  local ok, object = evaluate(call)
  if not ok then
    self:complain("%s needs an entry in ARGUMENTS: %s", callee, tostring(object))
  elseif debug.getmetatable(object) and type(object) ~= "cdata" then
    self:members(call .. ":", methods_of(object))
  end
end

function Walk:members(prefix, members)
  local offered = self:compare(members, prefix)
  for _, name in ipairs(sorted_keys(members)) do
    local member, signature = members[name], offered[name] and offered[name].signature or ""
    if type(member) == "table" then
      self:members(prefix .. name .. ".", member)
    elseif type(member) == "function" then
      local place, class = place_of_options(signature, prefix:find ":$"), class_of_result(signature)
      if place then
        self:options(prefix .. name, ARGUMENTS[name] or {}, place)
      end
      if class and not self.classes[class] then
        self.classes[class] = true
        self:result(prefix .. name, ARGUMENTS[name] or {})
      end
    end
  end
end

describe("an editor", function()
  it("completes every function, method and option, and shows what it is for", function()
    support.allow_seconds(300)
    local walk =
      setmetatable({ editor = open_editor(), problems = {}, classes = {}, count = 0 }, Walk)
    walk:members("shstore.", require "shstore")
    assert(#walk.problems == 0, "\n" .. table.concat(walk.problems, "\n"))
    for _, class in ipairs { "Storage", "Weak", "Channel", "Pool", "Future", "Loader" } do
      assert(walk.classes["shstore." .. class], "no function was seen to return a " .. class)
    end
    support.note("%d names, in %d classes", walk.count, #sorted_keys(walk.classes))
  end)
end)
