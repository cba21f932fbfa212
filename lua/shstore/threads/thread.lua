--- `threads.Thread`: source text that runs in a process of its own.
local check = require "shstore.check"
local class = require "shstore.threads.class"
local processes = require "shstore.threads.processes"
local worker = require "shstore.threads.worker"

---@class shstore.Thread
---@field private pool shstore.Pool
---@field private job shstore.Future
---@field private pid integer
local Thread = class "threads.Thread"

--- A thread goes on when its object is dropped.
local running = {}

---@param code string
---@return shstore.Thread
function Thread.new(code)
  check.type(code, "code", "string")
  local pool = processes.start(1)
  local thread = setmetatable({ pool = pool, pid = pool:pids()[1] }, Thread)
  thread.job = pool:submit(worker.run_source, processes.has_compat(), code)
  running[thread] = true
  return thread
end

--- Its process id.
---@return integer
function Thread:id()
  return self.pid
end

--- Waits for it to end. Repeatable.
function Thread:free()
  if running[self] then
    self.pool:close()
    running[self] = nil
    local returned, problem = pcall(self.job.get, self.job)
    if not returned then
      io.stderr:write("FATAL THREAD PANIC: ", problem, "\n")
    end
  end
end

return Thread
