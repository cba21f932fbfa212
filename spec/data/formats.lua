--- Builds the bytes of IDX, safetensors and .t7 files, for the specs and as the fuzzer's seeds.
local ffi = require "ffi"
local pack = require("spec.files.helpers").pack

local formats = {}

--- `code` is the type's byte, and `ctype` its C type.
function formats.idx(code, ctype, shape, values)
  local function big_endian(of, list)
    return (pack(of, list):gsub(("."):rep(ffi.sizeof(of)), string.reverse))
  end
  local header = "\0\0" .. string.char(code, #shape) .. big_endian("uint32_t", shape)
  return header .. big_endian(ctype, values)
end

--- The header is padded to a multiple of 8 bytes, and then by `extra` more.
function formats.safetensors(json, bytes, extra)
  json = json .. (" "):rep(-#json % 8 + (extra or 0))
  return pack("uint64_t", { #json }) .. json .. bytes
end

--- One member of a header's object.
function formats.entry(name, dtype, shape, from, to)
  local format = '"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s,%s]}'
  return format:format(name, dtype, shape, from, to)
end

local t7 = {}
formats.t7 = t7

function t7.int(...)
  return pack("int32_t", { ... })
end

local function counted(text)
  return t7.int(#text) .. text
end

t7.NIL, t7.TRUE, t7.FALSE = t7.int(0), t7.int(5, 1), t7.int(5, 0)

function t7.number(number)
  return t7.int(1) .. pack("double", { number })
end

function t7.string(text)
  return t7.int(2) .. counted(text)
end

--- `items` are keys and values in turn.
function t7.table(index, items)
  return t7.int(3, index, #items / 2) .. table.concat(items)
end

--- A table from a list of names and values in turn.
function t7.record(index, items)
  for i = 1, #items, 2 do
    items[i] = t7.string(items[i])
  end
  return t7.table(index, items)
end

function t7.object(index, class, body)
  return t7.int(4, index) .. counted "V 1" .. counted(class) .. body
end

--- As files had it before there were versions.
function t7.old_object(index, class, body)
  return t7.int(4, index) .. counted(class) .. body
end

--- A function with the tag 7 or 8, or with no index, 6.
function t7.code(tag, index, upvalues)
  return (index and t7.int(tag, index) or t7.int(tag)) .. counted "\27LJ bytecode" .. upvalues
end

function t7.storage(index, kind, ctype, values)
  local body = pack("int64_t", { #values }) .. pack(ctype, values)
  return t7.object(index, ("torch.%sStorage"):format(kind), body)
end

function t7.tensor(index, kind, shape, strides, first, storage)
  local layout = pack("int64_t", shape) .. pack("int64_t", strides) .. pack("int64_t", { first })
  return t7.object(index, ("torch.%sTensor"):format(kind), t7.int(#shape) .. layout .. storage)
end

--- A model with a little of everything.
function t7.sample()
  local weights = t7.storage(3, "Float", "float", { 1, 2, 3, 4, 5, 6, 7 })
  return t7.record(1, {
    "weight",
    t7.tensor(2, "Float", { 2, 3 }, { 3, 1 }, 2, weights),
    "transposed",
    t7.tensor(4, "Float", { 3, 2 }, { 1, 3 }, 2, t7.int(4, 3)),
    "layer",
    t7.object(5, "nn.ReLU", t7.record(6, { "train", t7.TRUE, "owner", t7.int(3, 1) })),
    "hook",
    t7.code(8, 7, t7.table(8, { t7.number(1), t7.record(9, { "rate", t7.number(0.5) }) })),
    "options",
    t7.int(3, 9),
  })
end

function formats.safetensors_sample()
  local entries = {
    '"__metadata__":{"format":"pt"}',
    formats.entry("b", "I16", "3", 24, 30),
    formats.entry("w", "F32", "2,3", 0, 24),
    formats.entry("empty", "F64", "0,4", 24, 24),
    formats.entry("small", "F8_E4M3", "2", 30, 32),
    formats.entry("scalar", "BOOL", "", 32, 33),
  }
  local bytes = pack("float", { 1, 2, 3, 4, 5, 6 }) .. pack("int16_t", { -1, 0, 1 }) .. "ff\1"
  return formats.safetensors("{" .. table.concat(entries, ",") .. "}", bytes)
end

return formats
