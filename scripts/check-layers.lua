--- Fails unless dependencies between folders point one way, and only csrc/os calls the system.
---
---     luajit scripts/check-layers.lua BUILD FILE...
---
--- It reads the includes of each C file, and the undefined symbols of its object in BUILD.

-- A folder may include its own headers, the public ones, and those of a lower level.
local LEVELS = { include = 0, os = 1, core = 2, ipc = 3, cuda = 3, api = 4, lua = 5, cli = 5 }

-- The parts of libc, libm and the compiler's runtime that only compute.
local COMPUTING = [[
  mem%l+ str[%l_]+ v?snprintf v?sscanf getenv secure_getenv qsort qsort_r bsearch l?l?abs bcmp
  stpcpy to[ul]%l+er is%l%l%l%l+ ceilf? floorf? truncf? l?l?roundf? l?l?rintf? nearbyintf? fabsf?
  fmodf? fm[ai][xn]f? ldexpf? frexpf? powf? sqrtf? log%d*f? exp%d*f? _[%w_]+ shs_[%w_]+
]]
local ALLOWED = {
  lua = "lua[%w_]+",
  cli = "v?f?printf f?puts f?putc putchar fwrite fflush ferror stdout stderr exit",
}

local failed = false

local function complain(path, format, ...)
  print(path .. ": " .. format:format(...))
  failed = true
end

local function check_includes(path, folder)
  for line in io.lines(path) do
    local other = line:match '^#include "(%w+)/'
    if other and other ~= folder and (LEVELS[other] or math.huge) >= LEVELS[folder] then
      complain(path, "csrc/%s may not depend on csrc/%s", folder, other)
    elseif line:find "^#include <l[au][ua]" and folder ~= "lua" and not path:find "_lua%.h$" then
      complain(path, "only the binding may know of Lua")
    end
  end
end

local function symbols(options, objects)
  -- Not every LuaJIT gives the exit status of a pipe.
  local listing, names = assert(io.popen(("nm %s %s && echo ."):format(options, objects))), {}
  local text = listing:read "*a"
  listing:close()
  assert(text:find "%.\n$", "nm could not read " .. objects)
  for name in text:gmatch "([%w_]+)\n" do
    names[name] = true
  end
  return names
end

local function is_allowed(symbol, folder)
  for pattern in (COMPUTING .. (ALLOWED[folder] or "")):gmatch "%S+" do
    if symbol:find("^" .. pattern .. "$") then
      return symbol ~= "_exit"
    end
  end
  return false
end

local function check_calls(path, folder, ours)
  for symbol in pairs(symbols("--undefined-only", arg[1] .. "/" .. path:gsub("c$", "o"))) do
    if not ours[symbol] and not is_allowed(symbol, folder) then
      complain(path, "calls %s, which belongs in csrc/os", symbol)
    end
  end
end

local function check_module(path)
  for line in io.lines(path) do
    local call = line:match "ffi%.C%.([%w_]+)%("
    if call then
      complain(path, "calls %s, which belongs in csrc/os", call)
    end
  end
end

local ours =
  symbols("--defined-only --extern-only", ("%s/libshstore.a %s/csrc/*/*.o"):format(arg[1], arg[1]))
for index = 2, #arg do
  local path = arg[index]
  local folder = path:match "^csrc/(%w+)/"
  if folder and not LEVELS[folder] then
    complain(path, "csrc/%s has no level in scripts/check-layers.lua", folder)
  elseif folder then
    check_includes(path, folder)
    if folder ~= "os" and path:find "%.c$" then
      check_calls(path, folder, ours)
    end
  elseif path:find "^lua/" then
    check_module(path)
  end
end
os.exit(failed and 1 or 0)
