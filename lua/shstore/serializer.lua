--- Values to bytes and back. The walk is in C; this gives it what is rare or easier in Lua.
local code = require "shstore.serializer.code"
local ffi = require "ffi"
local modules = require "shstore.serializer.modules"
local native = require "shstore.native.serializer"
local registry = require "shstore.serializer.registry"

local int64, uint64 = ffi.typeof("int64_t"), ffi.typeof("uint64_t")
local HALF = 2 ^ 32

local function is_ctype(cdata)
  return tostring(cdata):find("^ctype<") ~= nil
end

--- Whether a 64-bit integer is signed, and its low and high halves. Nothing for other cdata.
local function split_integer(cdata)
  local is_signed = ffi.istype(int64, cdata)
  if (is_signed or ffi.istype(uint64, cdata)) and not is_ctype(cdata) then
    local bits = ffi.cast(uint64, cdata)
    return is_signed, tonumber(bits % HALF), tonumber(bits / HALF)
  end
end

local function join_integer(is_signed, low, high)
  local bits = uint64(high) * HALF + low
  return is_signed and ffi.cast(int64, bits) or bits
end

--- A module and a key in it, a module alone, nil and a registered name, or nothing.
local function name_of(value, functions_allowed)
  local name = registry.names[value]
  if name or not functions_allowed then
    return nil, name
  end
  return modules.name_of(value)
end

local KEEP_IN_WORKER = "; make it where it is used, as in a pool's init"

--- The end of the sentence that says why a value cannot be sent.
local function explain(value, functions_allowed)
  local kind = type(value)
  if kind == "thread" then
    return "is a coroutine"
  elseif kind == "function" then
    return functions_allowed and "is a C function that no loaded module has"
      or "is a function; use shstore.register, or functions = true"
  elseif kind == "cdata" then
    local description = tostring(ffi.typeof(value)):match("<(.*)>")
    return (is_ctype(value) and "is the ctype '%s'%s" or "is cdata of type '%s'%s"):format(
      description,
      KEEP_IN_WORKER
    )
  elseif io.type(value) then
    return "is a file" .. KEEP_IN_WORKER
  elseif rawequal(value, ffi.C) then
    return "is ffi.C, which needs functions = true"
  elseif rawequal(debug.getmetatable(value), debug.getmetatable(ffi.C)) then
    return "is a library from ffi.load" .. KEEP_IN_WORKER
  end
  return "is a userdata"
end

--- Two closures of one prototype and one of another, on a build whose objects C may try to read.
local function peek_samples()
  if ffi.abi("gc64") then
    return code.new_cell(), code.new_cell(), explain
  end
end

native.install {
  describe = code.describe,
  witnesses = code.witnesses,
  load = code.load,
  loaded_code = code.loaded,
  new_cell = code.new_cell,
  modules = modules.loaded,
  scan_modules = modules.scan,
  find_in_module = modules.find,
  registered_names = registry.names,
  find_registered = registry.find,
  pack = registry.pack,
  find_maker = registry.find_maker,
  name_of = name_of,
  split_integer = split_integer,
  join_integer = join_integer,
  explain = explain,
  peek_samples = peek_samples,
}

return {
  encode = native.encode,
  decode = native.decode,
  discard = native.discard,
  register = registry.register,
}
