local helpers = require "spec.loader.helpers"
local support = require "spec.support"

--- Each rank's number of batches, and all their indices in order.
local function across(world, options)
  local counts, all = {}, {}
  for rank = 0, world - 1 do
    options.shard, options.workers = { rank, world }, 0
    local loader = helpers.loader(options)
    local length, batches = #loader, helpers.drain(loader:epoch())
    assert.equal(length, #batches)
    counts[rank + 1], all[rank + 1] = length, helpers.flatten(batches)
  end
  return counts, helpers.sorted(all)
end

describe("sharding", function()
  it("gives each of 9 ranks a batch of 4 samples, or each sample once", function()
    assert.same(
      { { 1, 1, 1, 1, 1, 1, 1, 1, 1 }, { 1, 1, 1, 2, 2, 3, 3, 4, 4 } },
      { across(9, { size = 4 }) }
    )
    assert.same(
      { { 1, 1, 1, 1, 0, 0, 0, 0, 0 }, { 1, 2, 3, 4 } },
      { across(9, { size = 4, even = false, shuffle = true }) }
    )
  end)

  it("evens out the counts by repeating, or by cutting with drop_last", function()
    local counts, all = across(3, { size = 25, shuffle = true })
    assert.same({ { 3, 3, 3 }, 27 }, { counts, #all })
    counts, all = across(3, { size = 23, drop_last = true })
    assert.same({ { 1, 1, 1 }, support.sequence(12) }, { counts, all })
    counts, all = across(3, { size = 25, shuffle = true, even = false })
    assert.same({ { 3, 2, 2 }, support.sequence(25) }, { counts, all })
  end)

  it("deals out a sampler's batches whole", function()
    local function sampler()
      return { { 1, 2, 3 }, { 4 }, { 5, 6 } }
    end
    assert.same({ { 2, 2 }, { 1, 1, 2, 2, 3, 3, 4, 5, 6 } }, { across(2, { sampler = sampler }) })
    assert.same(
      { { 1, 1 }, { 1, 2, 3, 4 } },
      { across(2, { sampler = sampler, drop_last = true }) }
    )
  end)

  it("has the ranks agree on a random sampler, even with no seed", function()
    local function sampler()
      local index = math.random(1e9)
      return { index, index }
    end
    local _, all = across(2, { sampler = sampler, size = "none", seed = "none" })
    assert.equal(all[1], all[2])
  end)
end)

describe('shard = "auto"', function()
  local PROGRAM = [[
    local loader = require("shstore").loader {
      size = 12, batch_size = 12, workers = 1, shard = "auto", shuffle = true, seed = 1,
      sample = tostring,
    }
    io.write(("%d of %d: "):format(loader:shard()) .. table.concat(loader:epoch()(), " ") .. "\n")
    loader:close()
  ]]

  local function environment(env)
    for _, name in ipairs {
      "RANK",
      "OMPI_COMM_WORLD_RANK",
      "PMI_RANK",
      "SLURM_PROCID",
      "SLURM_JOB_ID",
      "SLURM_STEP_NUM_TASKS",
      "SLURM_PTY_PORT",
      "SLURM_TASK_PID",
    } do
      env[name] = env[name] or false
    end
    return { env = env }
  end

  it("reads the variables of the innermost launcher", function()
    for expected, env in pairs {
      ["0 of 1"] = { RANK = "", WORLD_SIZE = "" },
      ["1 of 2"] = { RANK = 1, WORLD_SIZE = 2, SLURM_PROCID = 0, SLURM_STEP_NUM_TASKS = 1 },
      ["2 of 3"] = {
        OMPI_COMM_WORLD_RANK = 2,
        OMPI_COMM_WORLD_SIZE = 3,
        SLURM_PROCID = 0,
        SLURM_NTASKS = 9,
      },
      ["3 of 4"] = { PMI_RANK = 3, PMI_SIZE = 4 },
      ["4 of 5"] = {
        SLURM_JOB_ID = 1,
        SLURM_PROCID = 4,
        SLURM_STEP_NUM_TASKS = 5,
        SLURM_NTASKS = 9,
      },
      ["5 of 6"] = { SLURM_PROCID = 5, SLURM_NTASKS = 6 },
    } do
      assert.matches("^" .. expected, support.start(PROGRAM, environment(env)):get())
    end
  end)

  it("gives all the data to the script of sbatch", function()
    local env = environment { SLURM_JOB_ID = 1, SLURM_PROCID = 0, SLURM_NTASKS = 4 }
    assert.matches("^0 of 1", support.start(PROGRAM, env):get())
  end)

  describe("under srun --pty", function()
    local function slurm(rank)
      return environment {
        SLURM_JOB_ID = 1,
        SLURM_PROCID = rank,
        SLURM_NTASKS = 8,
        SLURM_STEP_NUM_TASKS = 8,
        SLURM_PTY_PORT = 40000,
      }
    end

    local function task_script()
      local path = support.tmpdir() .. "/task.lua"
      support.write_file(path, PROGRAM)
      return ("SLURM_TASK_PID=$$ %s %s"):format(support.luajit, path)
    end

    it("gives all the data to a program in the shell", function()
      assert.matches("^0 of 1", support.start(PROGRAM, slurm(0)):get())
      support.require_program "script"
      local on_terminal = { "script", "-qec", task_script(), "/dev/null" }
      assert.matches("^0 of 1", support.start(on_terminal, slurm(0)):get())
    end)

    it("still shares it among the tasks of a step that the shell starts", function()
      support.require_program "setsid"
      for _, rank in ipairs { 0, 3 } do
        local task = support.start({ "setsid", "--wait", "sh", "-c", task_script() }, slurm(rank))
        assert.matches(("^%d of 8"):format(rank), task:get())
      end
    end)
  end)

  it("names a variable that makes no sense", function()
    local outcome = support.run(PROGRAM, environment { PMI_RANK = "x", PMI_SIZE = 4 })
    assert.matches("PMI_RANK must be an integer", outcome.stderr)
  end)

  it("splits the data between the ranks of a real mpirun", function()
    support.require_program "mpirun.openmpi"
    -- stylua: ignore
    local output = support.start({
      "mpirun.openmpi", "--allow-run-as-root", "--host", "localhost:3", "--bind-to", "none",
      "--mca", "oob_tcp_if_include", "lo", "--mca", "plm_rsh_agent", "false",
      "-n", "3", support.luajit, "-e", PROGRAM,
    }, environment { TMPDIR = support.tmpdir(), ASAN_OPTIONS = "detect_leaks=0" }):get()
    local shares = {}
    for rank, indices in output:gmatch "(%d) of 3: ([%d ]+)" do
      shares[rank + 1] = {}
      for index in indices:gmatch "%d+" do
        table.insert(shares[rank + 1], tonumber(index))
      end
    end
    assert.same({ 3, support.sequence(12) }, { #shares, helpers.sorted(shares) })
  end)
end)
