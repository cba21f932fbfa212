--- Reads the fields of a struct. Messages carry such text, so it is never given to the FFI, whose
--- parser would accept pointers, and would define any tag or constant for the whole Lua state.
--- Errors are plain strings with no place.
local ffi = require "ffi"

local MOST_FIELDS, MOST_DEPTH, MOST_DIMS, LONGEST_NAME = 1000, 8, 8, 63
-- The FFI lays out a struct in a 32-bit count of bits, and does not notice when that overflows.
local MOST_BYTES = 2 ^ 24

---@class shstore.StructField
---@field name? string nil for a struct or union whose fields count as its parent's
---@field type string|shstore.StructBody
---@field dims integer[]
---@field count integer the product of `dims`
---@field bits? integer

---@class shstore.StructBody
---@field keyword "struct"|"union"
---@field text string the same for all ways to write these fields, on every system
---@field names table<string, true> of the fields that can be reached directly
---@field scalars table<string, true> the types of the numbers in it, at any depth
---@field field_count integer at any depth
---@field bytes integer without padding, and as if no fields overlapped
---@field [integer] shstore.StructField

---@class shstore.StructTokens
---@field text string
---@field at integer where the token after `current` is looked for
---@field current string empty at the end

--- From each way to write a number's type, with its words sorted, to a name that means the same on
--- every system.
local SCALARS = { bool = "bool", _Bool = "bool", float = "float", double = "double" }
local TYPE_WORDS = { bool = true, _Bool = true, float = true, double = true }

---@param words string[]
---@return string
local function in_order(words)
  table.sort(words)
  return table.concat(words, " ")
end

---@param spelling string
local function add_integer(spelling)
  local words = {}
  for word in spelling:gmatch "%S+" do
    words[#words + 1], TYPE_WORDS[word] = word, true
  end
  local sign = (spelling:find "^u" or spelling == "size_t") and "u" or ""
  SCALARS[in_order(words)] = ("%sint%d_t"):format(sign, 8 * ffi.sizeof(spelling))
end

for _, width in ipairs {
  "char",
  "short",
  "short int",
  "int",
  "long",
  "long int",
  "long long",
  "long long int",
} do
  add_integer(width)
  add_integer("signed " .. width)
  add_integer("unsigned " .. width)
end
for _, name in ipairs { "int8_t", "int16_t", "int32_t", "int64_t", "intptr_t" } do
  add_integer(name)
  add_integer("u" .. name)
end
for _, name in ipairs { "signed", "unsigned", "size_t", "ptrdiff_t" } do
  add_integer(name)
end

local function fail(format, ...)
  error(format:format(...), 0)
end

--- Takes the current token, and finds the next after any spaces and comments.
---@param tokens shstore.StructTokens
---@return string
local function advance(tokens)
  local text, at, taken = tokens.text, tokens.at, tokens.current
  repeat
    at = text:match("^%s*()", at)
    local after_comment = text:match("^//[^\n]*()", at) or text:match("^/%*.-%*/()", at)
    at = after_comment or at
  until not after_comment
  tokens.current = text:match("^[0-9A-Za-z_]+", at) or text:sub(at, at)
  tokens.at = at + #tokens.current
  return taken
end

---@param tokens shstore.StructTokens
---@param token string
---@return boolean
local function accept(tokens, token)
  return tokens.current == token and advance(tokens) ~= nil
end

---@param tokens shstore.StructTokens
---@param complaint string
local function refuse(tokens, complaint)
  local token = tokens.current
  if token == "*" or token == "&" or token == "(" then
    fail "a struct may have no pointers, since an address means nothing in another process"
  end
  fail("%s, got %s", complaint, token == "" and "the end" or ("%q"):format(token:sub(1, 60)))
end

---@param tokens shstore.StructTokens
---@param token string
local function expect(tokens, token)
  if not accept(tokens, token) then
    refuse(tokens, 'expected "' .. token .. '"')
  end
end

---@param tokens shstore.StructTokens
---@param most integer
---@return integer
local function read_number(tokens, most)
  local token = tokens.current
  local number = (token:find "^[1-9]%d*$" or token:find "^0[xX]%x+$") and tonumber(token)
  if not number or number < 1 or number > most then
    refuse(tokens, "expected a number from 1 to " .. most)
  end
  advance(tokens)
  return number --[[@as integer]]
end

---@param tokens shstore.StructTokens
---@return string
local function read_scalar(tokens)
  local words = {}
  while TYPE_WORDS[tokens.current] and #words < 4 do
    words[#words + 1] = advance(tokens)
  end
  if #words == 0 then
    if tokens.current:find "^[%a_]" and tokens.text:find("^%s*%*", tokens.at) then
      advance(tokens) -- for a pointer to any type, say that pointers are the fault
    end
    refuse(tokens, "expected one of C's number types, bool, or a struct or union written in place")
  end
  local spelling = table.concat(words, " ")
  return SCALARS[in_order(words)] or fail("%s is not a type that a struct may have", spelling)
end

---@param tokens shstore.StructTokens
---@param field_type string|shstore.StructBody
---@return shstore.StructField
local function read_declarator(tokens, field_type)
  local name = tokens.current
  if not name:find "^[A-Za-z_]" or #name > LONGEST_NAME or TYPE_WORDS[name] then
    refuse(tokens, ("expected a field's name of up to %d letters"):format(LONGEST_NAME))
  end
  local field = { name = advance(tokens), type = field_type, dims = {}, count = 1 }
  while #field.dims < MOST_DIMS and accept(tokens, "[") do
    local length = read_number(tokens, MOST_BYTES)
    field.dims[#field.dims + 1], field.count = length, field.count * length
    expect(tokens, "]")
  end
  local has_bits = type(field_type) == "string" and field_type:match "int([123]?[268])_t"
  if (has_bits or field_type == "bool") and #field.dims == 0 and accept(tokens, ":") then
    field.bits = read_number(tokens, tonumber(has_bits or 1) --[[@as integer]])
  end
  return field
end

---@param field shstore.StructField
---@return string
local function spell(field)
  local inner, text = field.type, field.name or ""
  for _, length in ipairs(field.dims) do
    text = ("%s[%d]"):format(text, length)
  end
  text = text .. (field.bits and ":" .. field.bits or "") .. ";"
  if type(inner) == "string" then
    return inner .. " " .. text
  end
  return ("%s{%s}%s"):format(inner.keyword, inner.text, text)
end

---@param body shstore.StructBody
---@param field shstore.StructField
local function add_field(body, field)
  local inner = field.type --[[@as any]]
  if type(inner) == "string" then
    inner = { scalars = { [inner] = true }, field_count = 0, bytes = ffi.sizeof(inner) }
  end
  body.field_count = body.field_count + 1 + inner.field_count
  body.bytes = body.bytes + inner.bytes * field.count
  if body.field_count > MOST_FIELDS or body.bytes > MOST_BYTES then
    fail("a struct may have up to %d fields and %d bytes", MOST_FIELDS, MOST_BYTES)
  end
  for name in pairs(field.name and { [field.name] = true } or inner.names) do
    body.names[name] = not body.names[name] or fail("two fields are named %s", name)
  end
  for scalar in pairs(inner.scalars) do
    body.scalars[scalar] = true
  end
  body[#body + 1], body.text = field, body.text .. spell(field)
end

--- A received value has its NaNs replaced, which would change any other field in the same bytes.
---@param body shstore.StructBody
local function check_union(body)
  local scalars = body.scalars
  if (scalars.float or scalars.double) and next(scalars, (next(scalars))) then
    fail "a union that has a float or a double may have no other type of number"
  end
end

---@param tokens shstore.StructTokens
---@param keyword "struct"|"union"
---@param depth integer
---@return shstore.StructBody
local function read_body(tokens, keyword, depth)
  local body =
    { keyword = keyword, text = "", names = {}, scalars = {}, field_count = 0, bytes = 0 }
  local closing = depth > 1 and "}" or ""
  repeat
    local field_type
    if tokens.current ~= "struct" and tokens.current ~= "union" then
      field_type = read_scalar(tokens)
    elseif depth == MOST_DEPTH then
      fail("structs may be nested up to %d deep", MOST_DEPTH)
    else
      local inner = advance(tokens) --[[@as "struct"|"union"]]
      expect(tokens, "{")
      field_type = read_body(tokens, inner, depth + 1)
    end
    if type(field_type) == "table" and tokens.current == ";" then
      add_field(body, { type = field_type, dims = {}, count = 1 })
    else
      repeat
        add_field(body, read_declarator(tokens, field_type))
      until not accept(tokens, ",")
    end
    if tokens.current ~= closing then
      expect(tokens, ";")
    end
  until accept(tokens, closing)
  if keyword == "union" then
    check_union(body)
  end
  return body
end

---@param text string
---@return shstore.StructBody
return function(text)
  local tokens = { text = text, at = 1, current = "" }
  advance(tokens)
  return (read_body(tokens, "struct", 1))
end
