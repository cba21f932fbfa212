--- Turns functions into bytes and back, each prototype once.
---
--- Compiled traces belong to a prototype, so a receiver that reloaded each function would compile
--- each job anew. Reusing one closure is wrong instead: traces take its upvalues for constants, and
--- a closure kept from one job would see the next job's values. So each decode makes a new closure
--- of a kept prototype, just as a `function` expression does each time that it is evaluated.
--- Traces are kept from specialising to any one closure, which would also keep its storages alive.
local bit = require "bit"
local bytecode = require "shstore.luajit.bytecode"
local funcinfo = require("jit.util").funcinfo
local guard = require "shstore.native.guard"

local code = {}

local CHECKSUM_BYTES = 4
-- A generation of loaded code ends at either limit. What the next one does not use is dropped.
local GENERATION_FUNCTIONS, GENERATION_BYTES = 512, 8 * 2 ^ 20

--- Adler-32. LuaJIT does not check bytecode, so damage to it would otherwise be a crash.
local function checksum(dump)
  local low, high = 1, 0
  for i = 1, #dump do
    low = (low + dump:byte(i)) % 65521
    high = (high + low) % 65521
  end
  return string.char(low % 256, bit.rshift(low, 8), high % 256, bit.rshift(high, 8))
end

local function count_upvalues(fn)
  return debug.getinfo(fn, "u").nups
end

local function load_dump(dump)
  local fn, message = load(dump, "=message", "b")
  return fn or error("its function was compiled by another build of LuaJIT: " .. message, 0)
end

local function new_factory(dump)
  return load_dump(bytecode.wrap(dump))
end

-- Sending

--- As `string.dump`, which reports a lack of memory as "unable to dump given function".
---@param fn function a Lua function
---@return string
function code.dump(fn)
  local ok, dump = guard.try(string.dump, fn)
  return ok and dump or error("not enough memory", 0)
end

local descriptions = setmetatable({}, { __mode = "k" })

--- The two strings are kept for as long as the prototype lives.
---@param fn function
---@return any prototype
---@return string bytes
---@return string upvalue_kinds
---@return boolean is_new
function code.describe(fn)
  local prototype = funcinfo(fn).proto or fn
  local is_new = descriptions[prototype] == nil
  if is_new then
    local dump = code.dump(fn)
    local kinds = bytecode.is_understood() and bytecode.upvalue_kinds(dump)
    descriptions[prototype] = { dump .. checksum(dump), kinds or ("v"):rep(count_upvalues(fn)) }
  end
  local description = descriptions[prototype]
  return prototype, description[1], description[2], is_new
end

-- Receiving

--- Two generations of what was loaded, by bytes.
local present, previous = {}, {}
local functions_loaded, bytes_loaded = 0, 0

local function load_anew(bytes)
  local dump = bytes:sub(1, -CHECKSUM_BYTES - 1)
  if bytes:sub(-CHECKSUM_BYTES) ~= checksum(dump) then
    error("the bytecode of a function is damaged", 0)
  end
  local function reload()
    return load_dump(dump)
  end
  local upvalue_count = count_upvalues(reload())
  return {
    make = bytecode.is_understood() and new_factory(dump) or reload,
    upvalue_count = upvalue_count,
  }
end

local function remember(bytes, loaded)
  if functions_loaded >= GENERATION_FUNCTIONS or bytes_loaded >= GENERATION_BYTES then
    present, previous, functions_loaded, bytes_loaded = {}, present, 0, 0
  end
  present[bytes] = loaded
  functions_loaded, bytes_loaded = functions_loaded + 1, bytes_loaded + #bytes
  return loaded
end

---@param bytes string as `describe` gave them
---@return fun(): function make gives a new closure at each call
---@return integer upvalue_count
function code.load(bytes)
  local loaded = present[bytes] or remember(bytes, previous[bytes] or load_anew(bytes))
  return loaded.make, loaded.upvalue_count
end

--- A closure with one upvalue, which decoded closures join. The JIT compiler assumes that upvalues
--- declared in different places are never the same one. A trace recorded while two closures had
--- separate upvalues would then be wrong once a later message made them share one. So every upvalue
--- that can change is declared here.
---@return function
function code.new_cell()
  local value
  return function(new_value)
    value = new_value or value
  end
end

return code
