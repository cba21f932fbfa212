--- Builds the bytes of raw and .npy files without the library's help.
local ffi = require "ffi"
local support = require "spec.support"

local helpers = {}

--- The little-endian bytes of a list of C values.
---@param ctype string
---@param values any[]
---@return string
function helpers.pack(ctype, values)
  local array = ffi.new(ctype .. "[?]", #values, values)
  return ffi.string(array, ffi.sizeof(array))
end

---@param ctype string
---@param values any[]
---@return string
function helpers.raw(ctype, values)
  return helpers.pack("int64_t", { #values }) .. helpers.pack(ctype, values)
end

--- A .npy file with this dictionary, padded so that the data starts at a multiple of `align`.
---@param dictionary string
---@param data string
---@param options? { version: integer?, align: integer? }
---@return string
function helpers.npy(dictionary, data, options)
  local version, align = (options or {}).version or 1, (options or {}).align or 64
  local length_type = version == 1 and "uint16_t" or "uint32_t"
  local unpadded = 8 + ffi.sizeof(length_type) + #dictionary + 1
  local header = dictionary .. (" "):rep(-unpadded % align) .. "\n"
  local length = helpers.pack(length_type, { #header })
  return "\147NUMPY" .. string.char(version, 0) .. length .. header .. data
end

---@param descr string
---@param shape string
---@param fortran? boolean
---@return string
function helpers.dictionary(descr, shape, fortran)
  local format = "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }"
  return format:format(descr, fortran and "True" or "False", shape)
end

--- The path of a new temporary file.
---@param contents string
---@return string
function helpers.file_of(contents)
  return support.write_file(support.tmpdir() .. "/array", contents)
end

helpers.TYPES = {
  "int8",
  "uint8",
  "int16",
  "uint16",
  "int32",
  "uint32",
  "int64",
  "uint64",
  "float16",
  "float32",
  "float64",
}

return helpers
