--- Runs each spec file in a busted of its own, several at a time, and adds up the results.
---
---     luajit scripts/run-specs.lua FILE_OR_DIRECTORY... [--busted-option...]
---
--- SPEC_JOBS is how many run at once. The totals are also appended to the file SPEC_TALLY.
--- With SPEC_WINDOWS_LUAJIT, the path of a luajit.exe, they run under wine.
package.path = "./?.lua;./?/init.lua;" .. package.path
local support = require "spec.support"

local WINDOWS_LUAJIT = os.getenv "SPEC_WINDOWS_LUAJIT"
local SUMMARY = "(%d+) success%a* / (%d+) failures? / (%d+) errors? / (%d+) pending[^\n]*\n"

local function collect(path, files)
  if path:find "_spec%.lua$" then
    files[#files + 1] = path
  end
  for _, name in ipairs(support.list_directory(path)) do
    collect(path:gsub("/$", "") .. "/" .. name, files)
  end
end

local function parse_arguments()
  local files, options = {}, {}
  for _, word in ipairs(arg) do
    if word:find "^%-" then
      options[#options + 1] = word
    else
      collect(word, files)
    end
  end
  return files, options
end

local function start(file, options)
  local command = { support.luajit, "spec/support/busted.lua", file, unpack(options) }
  if WINDOWS_LUAJIT then
    command = { "scripts/wine", WINDOWS_LUAJIT, unpack(command, 2) }
  end
  return { file = file, started = support.now(), child = support.start(command, { stdin = "" }) }
end

local function report(job, outcome, totals)
  outcome.stdout = outcome.stdout:gsub("\r\n", "\n")
  local passed, failures, errors, pending = outcome.stdout:match(SUMMARY)
  local failed = math.max((failures or 0) + (errors or 0), outcome.ok and passed and 0 or 1)
  totals.passed = totals.passed + (passed or 0)
  totals.failed = totals.failed + failed
  totals.pending = totals.pending + (pending or 0)

  local verdict, seconds = failed > 0 and "FAIL" or "ok", support.now() - job.started
  print(("%-4s %-52s %4d passed %6.1f s"):format(verdict, job.file, passed or 0, seconds))
  if failed > 0 then
    print(outcome.stdout .. outcome.stderr)
    return
  end
  for name, reason in outcome.stdout:gmatch "\nPending %-> [^\n]*\n([^\n]*)\n([^\n]*)" do
    -- A whole file or `describe` that is pending has its reason in its name.
    print("     pending: " .. name .. reason:gsub("^.-:%d+: ", ""):gsub(".+", " (%0)"))
  end
  for note in outcome.stdout:gmatch "note: ([^\n]*)" do
    print("     " .. note)
  end
end

local function run_all(files, options)
  local slots = tonumber(os.getenv "SPEC_JOBS") or 2
  local totals, running = { passed = 0, failed = 0, pending = 0 }, {}
  local function finished()
    for index, job in ipairs(running) do
      if job.child:poll() then
        return table.remove(running, index)
      end
    end
  end
  while #files > 0 or #running > 0 do
    while #files > 0 and #running < slots do
      running[#running + 1] = start(table.remove(files, 1), options)
    end
    local job = support.wait_until(finished, "a spec file", math.huge)
    report(job, job.child:wait(), totals)
  end
  return totals
end

io.stdout:setvbuf "line"
local files, options = parse_arguments()
assert(#files > 0, "no spec files were found")
local totals = run_all(files, options)
local line = ("%d passed, %d failed"):format(totals.passed, totals.failed)
print(totals.pending > 0 and ("%s, %d pending"):format(line, totals.pending) or line)
local tally = os.getenv "SPEC_TALLY"
if tally then
  assert(io.open(tally, "a")):write(totals.passed, " ", totals.failed, "\n")
end
os.exit(totals.failed == 0 and 0 or 1)
