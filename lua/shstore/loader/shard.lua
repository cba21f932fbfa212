--- Which part of each epoch is this process's.
local check = require "shstore.check"

local shard = {}

---@param name string
---@return string?
local function variable(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

--- The script of `sbatch` is one process, but is given rank 0 and the whole job's SLURM_NTASKS. So
--- within a job only the size of a step counts.
---@return boolean
local function is_in_slurm_job()
  return variable "SLURM_JOB_ID" ~= nil
end

---@param pid string?
---@return boolean
local function lacks_terminal(pid)
  local file = pid and io.open(("/proc/%s/stat"):format(pid))
  if not file then
    return false
  end
  local stat = file:read "*a" or ""
  file:close()
  return stat:match "^.*%) %S+ %S+ %S+ %S+ (%S+)" == "0"
end

--- Detects an interactive shell: of the tasks of `srun -n8 --pty bash`, only the first lives on. A
--- step that is started from that shell inherits SLURM_PTY_PORT too, but its tasks have no
--- terminal.
---@return boolean
local function is_in_slurm_shell()
  return variable "SLURM_PTY_PORT" ~= nil
    and variable "SLURM_PROCID" == "0"
    and not lacks_terminal(variable "SLURM_TASK_PID")
end

-- The variables for the rank and the world, innermost launcher first: torchrun may be started by
-- mpirun, and either by Slurm, whose variables they then pass on.
local LAUNCHERS = {
  { "RANK", "WORLD_SIZE" }, -- torchrun
  { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" }, -- Open MPI
  { "PMI_RANK", "PMI_SIZE" }, -- MPICH and its relatives
  { "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", unless = is_in_slurm_shell }, -- srun
  { "SLURM_PROCID", "SLURM_NTASKS", unless = is_in_slurm_job },
}

---@param rank any
---@param world any
---@param rank_name string
---@param world_name string
---@return integer rank
---@return integer world
local function checked(rank, world, rank_name, world_name)
  check.integer(world, world_name, 1, 2 ^ 31)
  return check.integer(rank, rank_name, 0, world - 1), world
end

---@return integer rank
---@return integer world
local function from_launcher()
  for _, names in ipairs(LAUNCHERS) do
    local rank, world = variable(names[1]), variable(names[2])
    if rank and world and not (names.unless and names.unless()) then
      return checked(tonumber(rank) or rank, tonumber(world) or world, names[1], names[2])
    end
  end
  return 0, 1
end

---@param option any
---@return integer rank
---@return integer world
function shard.resolve(option)
  if option == nil then
    return 0, 1
  elseif option == "auto" then
    return from_launcher()
  elseif type(option) ~= "table" then
    check.refuse(option, "shard", '{ rank, world } or "auto"')
  end
  check.options(option, { 1, 2, "rank", "world" })
  return checked(
    option[1] or option.rank,
    option[2] or option.world,
    "shard's rank",
    "shard's world"
  )
end

--- How many of `total` things a rank takes. It takes every `world`th, going round again if need be.
---@param settings shstore.LoaderSettings
---@param total integer
---@return integer
function shard.share(settings, total)
  if not settings.even then
    return math.max(math.ceil((total - settings.rank) / settings.world), 0)
  end
  return (settings.drop_last and math.floor or math.ceil)(total / settings.world)
end

return shard
