--- Fails unless dependencies between folders point one way, so do the calls between the files of
--- each folder, no folder is crowded, and only csrc/os calls the system or knows which it is.
---
---     luajit scripts/check-layers.lua BUILD FILE...
---
--- It reads the includes of each C file, and the undefined symbols of its object in BUILD.
--- An add-on may use only the public interface, and nothing else may use an add-on.

-- A folder may include its own headers, the public ones, and those of a lower level.
local LEVELS = { include = 0, os = 1, core = 2, ipc = 3, cuda = 3, api = 4, lua = 5, cli = 5 }

local MOST_C_FILES = 20
-- The folders whose files may call each other in circles.
local MAY_HAVE_CIRCLES = {
  -- The encoder and the decoder recurse, since a function's upvalues are values.
  ["csrc/lua/codec"] = true,
}

local ADDONS = { data = true, image = true }
-- What an add-on's Lua may require, besides shstore and its own modules.
local FOR_ADDONS = { ["shstore.addon"] = true, ["shstore.check"] = true }

-- The parts of libc, libm and the compiler's runtime that only compute.
local COMPUTING = [[
  mem%l+ str[%l_]+ v?snprintf v?sscanf getenv qsort qsort_r bsearch l?l?abs bcmp
  stpcpy to[ul]%l+er is%l%l%l%l+ ceilf? floorf? truncf? l?l?roundf? l?l?rintf? nearbyintf? fabsf?
  fmodf? fm[ai][xn]f? ldexpf? frexpf? powf? sqrtf? log%d*f? exp%d*f? _[%w_]+ shs_[%w_]+
]]
local ALLOWED = {
  lua = "lua[%w_]+",
  cli = "v?f?printf f?puts f?putc putchar fwrite fflush ferror stdout stderr exit",
}

-- The headers that portable code may include: ISO C's that do not deal with the system, the CPU's,
-- and Lua's.
local PORTABLE_HEADERS = [[
  ctype errno float inttypes limits math stdalign stdarg stdatomic stdbool stddef stdint stdio
  stdlib string cpuid %l+intrin arm_neon lua luaconf luajit lualib lauxlib
]]
-- What gives a system away in portable code, and what to call it.
local SYSTEM_WORDS = {
  ["%f[%w_]pthread_[%w_]+"] = "a type or function of POSIX threads",
  ["%f[%w_][pug]id_t%f[^%w_]"] = "a POSIX type",
  ["%f[%w_]ssize_t%f[^%w_]"] = "a POSIX type",
  ["%f[%w_]off_t%f[^%w_]"] = "a POSIX type",
  ["%f[%w_]PATH_MAX%f[^%w_]"] = "a POSIX limit",
  ["%f[%w_]SIG%u%u%u%u?%u?%d?%f[^%w_]"] = "a signal's number",
  ["%f[%w_]_WIN32%f[^%w_]"] = "a test of the system",
  ["%f[%w_]__linux__"] = "a test of the system",
  ["%f[%w_]__GLIBC__"] = "a test of the system",
  ["%f[%w]fd [<>]=? %d"] = "arithmetic on a descriptor",
  ["%f[%w]fd [=!]= %-%d"] = "arithmetic on a descriptor",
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

local function matches_any(name, patterns)
  for pattern in patterns:gmatch "%S+" do
    if name:find("^" .. pattern .. "$") then
      return true
    end
  end
  return false
end

local function system_of(path)
  return path:match "/(linux)/" or path:match "/(windows)/"
end

local function check_system_includes(path, text)
  for header in text:gmatch '#include "(.-)"' do
    if system_of(header) and system_of(header) ~= system_of(path) then
      complain(path, "includes %s, which is only for %s", header, system_of(header))
    end
  end
  for header in text:gmatch "#include <(.-)%.h>" do
    if not matches_any(header, PORTABLE_HEADERS) then
      complain(path, "includes <%s.h>, which belongs in csrc/os", header)
    end
  end
end

--- Code in a system's folder may use that system's part of csrc/os, and its descriptors.
local function check_portable(path)
  local file = assert(io.open(path))
  local text = file:read("*a"):gsub("/%*.-%*/", "")
  file:close()
  check_system_includes(path, text)
  local code = system_of(path) and "" or text:gsub("\\.", ""):gsub('"[^"\n]*"', "")
  for pattern, what in pairs(SYSTEM_WORDS) do
    if code:find(pattern) then
      complain(path, "`%s` is %s, which belongs in csrc/os", code:match(pattern), what)
    end
  end
end

---@return table<string, string> symbols the type letter that nm gives each name
local function symbols(options, objects)
  -- Not every LuaJIT gives the exit status of a pipe.
  local listing, names = assert(io.popen(("nm %s %s && echo ."):format(options, objects))), {}
  local text = listing:read "*a"
  listing:close()
  assert(text:find "%.\n$", "nm could not read " .. objects)
  for letter, name in text:gmatch "(%a) ([%w_]+)\n" do
    names[name] = letter
  end
  return names
end

local function is_allowed(symbol, folder)
  return symbol ~= "_exit" and matches_any(symbol, COMPUTING .. (ALLOWED[folder] or ""))
end

local symbols_by_path = {}

local function symbols_of(path)
  local object = arg[1] .. "/" .. path:gsub("c$", "o")
  symbols_by_path[path] = symbols_by_path[path] or symbols("--extern-only", object)
  return symbols_by_path[path]
end

local function is_undefined(letter)
  return letter == "U" or letter == "w"
end

local function check_calls(path, folder, ours)
  for symbol, letter in pairs(symbols_of(path)) do
    if is_undefined(letter) and not ours[symbol] and not is_allowed(symbol, folder) then
      complain(path, "calls %s, which belongs in csrc/os", symbol)
    end
  end
end

local function c_files_in(directory)
  local listing, paths = assert(io.popen(("ls %s/*.c"):format(directory))), {}
  for path in listing:lines() do
    paths[#paths + 1] = path
  end
  listing:close()
  return paths
end

--- For each file, the others that it calls, each with one of the functions. Data is left out: a
--- file may compare a pointer with the address of a table that lists the file's own functions.
local function calls_among(paths)
  local home, calls = {}, {}
  for _, path in ipairs(paths) do
    for symbol, letter in pairs(symbols_of(path)) do
      home[symbol] = letter == "T" and path or home[symbol]
    end
  end
  for _, path in ipairs(paths) do
    calls[path] = {}
    for symbol, letter in pairs(symbols_of(path)) do
      if is_undefined(letter) and home[symbol] then
        calls[path][home[symbol]] = symbol
      end
    end
  end
  return calls
end

local function check_circles(paths)
  local calls, trail, depth_of, is_done = calls_among(paths), {}, {}, {}
  local function visit(path, depth)
    depth_of[path] = depth
    for _, callee in ipairs(paths) do
      if calls[path][callee] and not is_done[callee] then
        trail[depth] = ("%s in %s"):format(calls[path][callee], callee:match "[^/]+$")
        if depth_of[callee] then
          local circle = table.concat(trail, " -> ", depth_of[callee], depth)
          complain(callee, "its calls come back to it: %s", circle)
        else
          visit(callee, depth + 1)
        end
      end
    end
    is_done[path] = true
  end
  for _, path in ipairs(paths) do
    if not is_done[path] then
      visit(path, 1)
    end
  end
end

local is_checked = {}

--- Checks the whole directory, even if only some of its files were named.
local function check_directory(directory)
  if is_checked[directory] then
    return
  end
  is_checked[directory] = true
  local paths = c_files_in(directory)
  if #paths > MOST_C_FILES then
    complain(directory, "has %d C files, and the limit is %d", #paths, MOST_C_FILES)
  end
  if not MAY_HAVE_CIRCLES[directory] then
    check_circles(paths)
  end
end

-- The build shows an add-on's C only the public names, so its includes are all that is left.
local function check_addon(path)
  for line in io.lines(path) do
    if line:find '^#include ".*/' then
      complain(path, "an add-on may include only its own headers and the public ones")
    end
  end
end

local function addon_of(module)
  local name = module:match "^shstore[./]([%w_]+)"
  return ADDONS[name] and name
end

local function check_require(path, module)
  local own, other = addon_of(path:sub(#"lua/" + 1)), addon_of(module)
  if other and other ~= own or own and not other and not FOR_ADDONS[module] then
    complain(path, "may not require %s", module)
  end
end

local function check_module(path)
  for line in io.lines(path) do
    local module = line:match '^[^-]*require%(? ?"(shstore%.[%w_.]+)"'
    if module then
      check_require(path, module)
    end
    local call = line:match "ffi%.C%.([%w_]+)%("
    if call then
      complain(path, "calls %s, which belongs in csrc/os", call)
    end
  end
end

local ours = symbols(
  "--defined-only --extern-only",
  ("%s/libshstore.a $(find %s/csrc/cli -name '*.o')"):format(arg[1], arg[1])
)
for index = 2, #arg do
  local path = arg[index]
  local folder = path:match "^csrc/(%w+)/"
  if folder and not LEVELS[folder] then
    complain(path, "csrc/%s has no level in scripts/check-layers.lua", folder)
  elseif folder then
    check_includes(path, folder)
    if folder ~= "os" and folder ~= "include" then
      check_portable(path)
    end
    -- This build has no objects of the code for Windows.
    if path:find "%.c$" and not path:find "/windows/" then
      check_directory(path:match "^(.*)/")
      if folder ~= "os" then
        check_calls(path, folder, ours)
      end
    end
  elseif path:find "^addons/" then
    check_addon(path)
  elseif path:find "^lua/" then
    check_module(path)
  end
end
os.exit(failed and 1 or 0)
