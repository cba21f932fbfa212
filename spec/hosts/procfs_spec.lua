local shstore = require "shstore"
local support = require "spec.support"

describe("a process whose first thread has ended", function()
  it("is reached by handles, listed, and can start pools", function()
    local host = support.start { support.build .. "/spec/embedding/host", "headless" }
    support.wait_state(host.pid, "Z")
    host:write "\n"
    for _, method in ipairs { "heap", "fd" } do
      local storage = assert(shstore.open(host:read_line()))
      assert.same({ method, 7 }, { storage:sharing(), storage[1] })
      storage:release()
    end
    local listing = support.start({ support.build .. "/bin/shstore", "ls" }):get()
    assert.matches("%f[%d]" .. host.pid .. "%f[%D]", listing)
    host:get()
  end)
end)

describe("without /proc", function()
  local function run(program, args)
    if support.sanitized then
      pending "a sanitizer needs /proc"
    end
    -- The system's loader needs it to find the library beside the module.
    local env = { LD_LIBRARY_PATH = support.build }
    return support.run(program, { tmpfs = { ["/proc"] = 4096 }, env = env, args = args })
  end

  for what, call in pairs {
    ["making a storage"] = 'shstore.new("int8", 1)',
    ["making a pool"] = "shstore.pool { workers = 1 }",
    ["opening a heap handle"] = "assert(shstore.open(arg[1]))",
    ["opening a descriptor's handle"] = "assert(shstore.open(arg[2]))",
  } do
    it(what .. " says that it is missing", function()
      local heap, fd = shstore.new("int8", 1), shstore.new("int8", 1, { shared = "fd" })
      local outcome =
        run('local shstore = require "shstore" ' .. call, { heap:share(), fd:share() })
      assert.matches("/proc is not mounted", outcome.stderr)
    end)
  end

  it("doctor and ls say so", function()
    for _, command in ipairs { "doctor", "ls" } do
      local outcome = run { support.build .. "/bin/shstore", command }
      assert.matches("/proc is not mounted", outcome.stdout .. outcome.stderr)
    end
  end)
end)
