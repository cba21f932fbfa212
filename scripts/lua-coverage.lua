--- Line coverage of the Lua modules, across all the processes of a run.
---
---     luajit scripts/lua-coverage.lua prepare|report DIRECTORY FILE...
---
--- `prepare` copies the files into DIRECTORY, with a mark before each statement that starts a line.
--- A debug hook would turn off the JIT, and the library takes one for Ctrl-C. The marks are bytes
--- of a mapped file, so those of forked and killed processes count. `report` lists what never ran.
local command, directory = arg[1], arg[2]
local paths, MARKS_PATH = { unpack(arg, 3) }, directory .. "/marks"

local MOST_LINES = 1024

-- The marks hang on `jit`: a global would be noticed, and an upvalue would travel with each job.
local PROLOGUE = 'require "coverage_marks"; '
local MARK = "jit.marks[%d] = 1; "
local MARKS_MODULE = [[
  local ffi = require "ffi"
  ffi.cdef [=[
    int coverage_open(const char *, int, ...) asm("open");
    int coverage_close(int) asm("close");
    uint8_t *coverage_mmap(void *, size_t, int, int, int, long) asm("mmap");
  ]=]
  local O_RDWR, READ_WRITE, SHARED, path, bytes = 2, 3, 1, %q, %d
  local fd = ffi.C.coverage_open(path, O_RDWR)
  jit.marks = fd < 0 and {} or ffi.C.coverage_mmap(nil, bytes, READ_WRITE, SHARED, fd, 0)
  ffi.C.coverage_close(fd)
]]

local function read_file(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read "*a"
  file:close()
  return text
end

local function write_file(path, text)
  os.execute(("mkdir -p '%s'"):format(path:match "^(.*)/"))
  local file = assert(io.open(path, "wb"))
  assert(file:write(text))
  file:close()
end

local CLOSERS = { ["else"] = true, ["elseif"] = true, ["end"] = true, ["until"] = true }

-- The compiler is the judge: a statement fits before the line, but a stray bracket does not, as it
-- would within a long string.
local function starts_statement(lines, number)
  local line = lines[number]
  if not line:find "^%s*[%a_]" or CLOSERS[line:match "[%w_]+"] then
    return false
  end
  lines[number] = MARK:format(0) .. line
  local takes_statement = loadstring(table.concat(lines, "\n"))
  lines[number] = ")" .. line
  local takes_anything = takes_statement and loadstring(table.concat(lines, "\n"))
  lines[number] = line
  return takes_statement and not takes_anything
end

local function instrument(path, first_mark)
  local lines, marked = {}, {}
  for line in io.lines(path) do
    lines[#lines + 1] = line
  end
  assert(#lines < MOST_LINES, path .. " is too long")
  for number, line in ipairs(lines) do
    local mark = starts_statement(lines, number) and MARK:format(first_mark + number) or ""
    marked[number] = mark .. line
  end
  return PROLOGUE .. table.concat(marked, "\n") .. "\n"
end

local function prepare()
  local bytes = #paths * MOST_LINES
  write_file(MARKS_PATH, ("\0"):rep(bytes))
  write_file(directory .. "/lua/coverage_marks.lua", MARKS_MODULE:format(MARKS_PATH, bytes))
  for index, path in ipairs(paths) do
    write_file(directory .. "/" .. path, instrument(path, (index - 1) * MOST_LINES))
  end
end

local function print_row(name, count, missed, detail)
  print(("%-40s %5d %6.1f%%  %s"):format(name, count, 100 - 100 * missed / count, detail))
end

local function report()
  local marks, all, all_missed = read_file(MARKS_PATH), 0, 0
  for _, path in ipairs(paths) do
    local count, missed = 0, {}
    for mark in read_file(directory .. "/" .. path):gmatch "jit%.marks%[(%d+)%]" do
      count = count + 1
      missed[#missed + 1] = marks:byte(mark + 1) == 0 and mark % MOST_LINES or nil
    end
    print_row(path, count, #missed, table.concat(missed, " "))
    all, all_missed = all + count, all_missed + #missed
  end
  print_row("TOTAL", all, all_missed, "")
end

assert(({ prepare = prepare, report = report })[command], "the command is prepare or report")()
