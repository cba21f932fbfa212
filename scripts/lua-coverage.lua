--- Line coverage of the Lua modules, across all the processes of a run.
---
--- Through LUA_INIT, it marks each line that runs in the file LUA_COVERAGE. The marks are in shared
--- memory, so those of forked and killed processes count. Run with the argument `report`, it prints
--- the lines without a mark. LUA_COVERAGE_FILES lists the modules.
local ffi = require "ffi"

local MOST_LINES = 4096

local paths = {}
for path in os.getenv("LUA_COVERAGE_FILES"):gmatch "%S+" do
  paths[#paths + 1] = path
end

local function map_marks()
  ffi.cdef [[
    int coverage_open(const char *, int, ...) asm("open");
    int coverage_close(int) asm("close");
    int coverage_ftruncate(int, long) asm("ftruncate");
    uint8_t *coverage_mmap(void *, size_t, int, int, int, long) asm("mmap");
  ]]
  local O_RDWR, READ_WRITE, SHARED, bytes = 2, 3, 1, #paths * MOST_LINES
  local fd = ffi.C.coverage_open(os.getenv "LUA_COVERAGE", O_RDWR)
  if fd < 0 then
    return nil
  end
  ffi.C.coverage_ftruncate(fd, bytes)
  local marks = ffi.C.coverage_mmap(nil, bytes, READ_WRITE, SHARED, fd, 0)
  ffi.C.coverage_close(fd)
  return marks
end

local function record(marks)
  local starts = setmetatable({}, {
    __index = function(known, source)
      known[source] = false
      for index, path in ipairs(paths) do
        if source:sub(-#path) == path then
          known[source] = (index - 1) * MOST_LINES
        end
      end
      return known[source]
    end,
  })
  local getinfo = debug.getinfo
  jit.off()
  debug.sethook(function(_, line)
    local start = starts[getinfo(2, "S").source]
    if start and line < MOST_LINES then
      marks[start + line] = 1
    end
  end, "l")
end

-- The lines that have bytecode, apart from those with only an `end` or an `else`.
local function lines_with_code(path)
  local util, found, text = require "jit.util", {}, {}
  for line in io.lines(path) do
    text[#text + 1] = line
  end
  local function visit(prototype)
    local info = util.funcinfo(prototype)
    for pc = 1, info.bytecodes - 1 do
      local line = util.funcinfo(prototype, pc).currentline
      found[line] = text[line] and not text[line]:find "^%s*e[nl][ds]e?%W*$" or nil
    end
    for index = 1, info.gcconsts do
      local constant = util.funck(prototype, -index)
      if type(constant) == "proto" then
        visit(constant)
      end
    end
  end
  visit(assert(loadfile(path)))
  return found
end

local function report(marks)
  local all, all_missed = 0, 0
  local function print_row(name, count, missed, detail)
    print(("%-40s %5d %6.1f%%  %s"):format(name, count, 100 - 100 * missed / count, detail))
  end
  for index, path in ipairs(paths) do
    local count, missed = 0, {}
    for line in pairs(lines_with_code(path)) do
      count = count + 1
      missed[#missed + 1] = marks[(index - 1) * MOST_LINES + line] == 0 and line or nil
    end
    table.sort(missed)
    print_row(path, count, #missed, table.concat(missed, " "))
    all, all_missed = all + count, all_missed + #missed
  end
  print_row("TOTAL", all, all_missed, "")
end

local marks = map_marks()
if ... == "report" then
  report(marks)
elseif marks then
  record(marks)
end
