--- Child processes: a forked function, a script in a fresh LuaJIT, or any command.
local buffer = require "string.buffer"
local conditions = require "spec.support.conditions"
local ffi = require "ffi"
local inspect = require "spec.support.inspect"
local launch = require("spec.support.system").load "launch"
local paths = require "spec.support.paths"
local posix = require "spec.support.posix"
local wait = require "spec.support.wait"

local C = posix.C
local process = {}

local WNOHANG = 1

---@class spec.Outcome
---@field ok boolean whether it exited with status 0
---@field status? integer the exit status, if it exited
---@field signal? string what killed it otherwise, such as "KILL"
---@field values? table what a forked function returned, with its count in `n`
---@field error? string what a forked function raised
---@field stdout? string what a script or command printed that `read_line` has not taken
---@field stderr? string

---@class spec.Child
---@field pid integer
---@field private fds table<string, integer>
---@field private output? string
---@field private outcome? spec.Outcome
local Child = {}
Child.__index = Child

local function signal_name(number)
  for name, candidate in pairs(posix.SIGNALS) do
    if candidate == number then
      return name
    end
  end
  return tostring(number)
end

--- Signals a process, or the group `-pid`. It refuses any process that this run did not start.
---@param signal? string "KILL" by default
function process.kill(pid, signal)
  local target, run = math.abs(pid), tonumber(os.getenv "SPEC_ROOT_PID") or C.getpid()
  local number = assert(posix.SIGNALS[signal or "KILL"], "unknown signal")
  if inspect.descends_from(target, run) then
    C.kill(pid, number)
  elseif target <= 1 or inspect.is_alive(target) then
    error("process " .. pid .. " was not started by this run", 2)
  end
end

---@param signal? string "KILL" by default
---@return spec.Child self
function Child:kill(signal)
  if not self.outcome then
    process.kill(self.pid, signal)
  end
  return self
end

---@private
function Child:close(stream)
  if self.fds[stream] then
    C.close(self.fds[stream])
    self.fds[stream] = nil
  end
end

---@private
function Child:take_output()
  while self.fds.stdout and posix.readable(self.fds.stdout, 0) do
    local bytes = posix.read(self.fds.stdout)
    if bytes then
      self.output = launch.text(self.output .. bytes)
    else
      self:close "stdout"
    end
  end
end

---@private
function Child:conclude(status)
  local signal, fds = status % 128, self.fds
  local report = fds.report and posix.contents(fds.report) or ""
  local outcome = report ~= "" and buffer.decode(report) or {} --[[@as spec.Outcome]]
  outcome.ok = status == 0
  outcome.status = signal == 0 and math.floor(status / 256) or nil
  outcome.signal = signal ~= 0 and signal_name(signal) or nil
  self:take_output()
  outcome.stdout, outcome.stderr =
    self.output, fds.stderr and launch.text(posix.contents(fds.stderr))
  for stream in pairs(fds) do
    self:close(stream)
  end
  return outcome
end

---@return spec.Outcome? outcome nil while it runs
function Child:poll()
  if not self.outcome then
    local status = ffi.new "int[1]"
    self:take_output()
    if posix.check(C.waitpid(self.pid, status, WNOHANG), "waitpid") == self.pid then
      self.outcome = self:conclude(status[0])
    end
  end
  return self.outcome
end

--- Closes its input, and waits for it to end in any way.
---@return spec.Outcome
function Child:wait(timeout)
  self:close "stdin"
  return wait.wait_until(function()
    return self:poll()
  end, "process " .. self.pid .. " to end", timeout)
end

local function describe_end(outcome)
  local how = outcome.signal and "was killed by SIG" .. outcome.signal
    or "exited with status " .. outcome.status
  local said = outcome.error or (outcome.stdout or "") .. (outcome.stderr or "")
  return ("the child %s\n%s"):format(how, said)
end

--- Waits, and gives a function's results or a script's output. Raises unless it succeeded.
function Child:get(timeout)
  local outcome = self:wait(timeout)
  if not outcome.ok then
    error(describe_end(outcome), 2)
  elseif outcome.values then
    return unpack(outcome.values, 1, outcome.values.n)
  end
  return outcome.stdout
end

--- The next line that a script or command prints. Raises if it ends first.
---@return string
function Child:read_line(timeout)
  wait.wait_until(function()
    self:take_output()
    return self.output:find "\n" or not self.fds.stdout
  end, "a line from process " .. self.pid, timeout)
  local line, rest = self.output:match "^(.-)\n(.*)$"
  if not line then
    error("no line came: " .. describe_end(self:wait()), 2)
  end
  self.output = rest
  return line
end

--- The next `count` bytes that it prints. Raises if it ends first.
---@return string
function Child:read(count)
  wait.wait_until(function()
    self:take_output()
    return #self.output >= count or not self.fds.stdout
  end, count .. " bytes from process " .. self.pid)
  if #self.output < count then
    error("too few bytes came: " .. describe_end(self:wait()), 2)
  end
  local bytes = self.output:sub(1, count)
  self.output = self.output:sub(count + 1)
  return bytes
end

--- Writes to the standard input of a script or command.
function Child:write(text)
  posix.write(self.fds.stdin, text)
  return self
end

--- Runs `fn` in a forked child, whose results must be plain data. The child ends with `_exit`, so
--- it lets go of nothing that `fn` did not release.
---@param fn function
---@param options? spec.Conditions
---@return spec.Child
function process.fork(fn, options)
  conditions.require(options or {})
  local report = posix.scratch_file "report"
  local pid = launch.fork(fn, report, options or {})
  return setmetatable({ pid = pid, fds = { report = report } }, Child)
end

local function command_for(program, args)
  local words = type(program) == "table" and { unpack(program) } or { paths.luajit }
  if type(program) == "string" and program:find "^%S+%.lua$" then
    words[2] = program
  elseif type(program) == "string" then
    -- The chunk is loaded from an argument so that its standard input stays free, and it sees its
    -- own arguments as a script file would.
    local launcher =
      "io.stdout:setvbuf 'line' arg = {%s} return assert(load(%q, '=script'))(unpack(arg))"
    local quoted = {}
    for i, value in ipairs(args) do
      quoted[i] = ("%q"):format(tostring(value))
    end
    return { paths.luajit, "-e", launcher:format(table.concat(quoted, ","), program) }
  end
  for _, value in ipairs(args) do
    words[#words + 1] = tostring(value)
  end
  return words
end

--- Starts a process that shares no memory with this one.
---@param program string|string[] Lua source, the path of a .lua file, or a command's words
---@param options? spec.Conditions
---@return spec.Child
function process.start(program, options)
  options = options or {}
  conditions.require(options)
  local words = launch.prepare(command_for(program, options.args or {}))
  local its_input, stdin = posix.pipe()
  local stdout, its_output = posix.pipe()
  local stderr = posix.scratch_file "stderr"
  local pid = launch.program(words, { its_input, its_output, stderr }, options)
  C.close(its_output)
  -- Holding the reading end too means that writing to a child that has died raises no SIGPIPE.
  local fds = { stdin = stdin, stdout = stdout, stderr = stderr, its_input = its_input }
  local child = setmetatable({ pid = pid, fds = fds, output = "" }, Child)
  if options.stdin then
    child:write(options.stdin):close "stdin"
  end
  return child
end

--- Starts a process and waits for it.
---@param program string|string[]
---@param options? spec.Conditions
---@return spec.Outcome
function process.run(program, options)
  return process.start(program, options):wait()
end

return process
