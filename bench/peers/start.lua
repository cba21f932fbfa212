--- Starts the peers that are written in Python.
local bench = require "bench.support"
local peer = require "bench.peers.peer"
local support = require "spec.support"

local start = {}

local PYTHON = os.getenv "SHSTORE_PYTHON" or "python3"

-- The image libraries are at their best when malloc reuses its pages.
local MALLOC = { "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=4000000000" }

---@param name string
---@return boolean
function start.is_program(name)
  return support.run({ "sh", "-c", 'command -v "$0"', name }).ok
end

---@param name string
---@param script string a file of this folder
---@param settings? string[] for its environment, each NAME=VALUE
---@param python? string
---@return bench.Peer?
function start.python(name, script, settings, python)
  python = python or PYTHON
  if not start.is_program(python) then
    return bench.skip(name, python .. " was not found; set SHSTORE_PYTHON")
  end
  local command = { "env", unpack(settings or {}) }
  for _, word in ipairs { python, "-B", support.root .. "/bench/peers/" .. script } do
    command[#command + 1] = word
  end
  return peer.start(name, command)
end

---@return bench.Peer?
function start.torchvision()
  return start.python("torchvision", "torchvision_peer.py", MALLOC)
end

---@return bench.Peer?
function start.dali()
  return start.python("DALI", "dali_peer.py", MALLOC, os.getenv "SHSTORE_DALI_PYTHON")
end

return start
