-- The commands of the shstore program, where a name lasts only as long as its holders.
local json = require "dkjson"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local function output(...)
  return support.start({ rig.program, ... }):get()
end

local function decoded(...)
  return (assert(json.decode(output("--json", ...))))
end

describe("the shstore program on Windows", function()
  it("lists each name with its holders, until the last has gone", function()
    local s = shstore.new("int16", { 2, 3 }, { name = "é" })
    local holder = support.start 'local s = require("shstore").open "é" print(#s) io.read()'
    holder:read_line()
    local pids = { support.pid(), holder.pid }
    table.sort(pids)
    local names = decoded("ls").names
    table.sort(names[1].pids)
    assert.same({
      {
        name = "é",
        type = "int16",
        shape = { 2, 3 },
        bytes = 12,
        state = "held",
        persist = false,
        increfs = 0,
        holders = 2,
        pids = pids,
      },
    }, names)
    assert.matches("\né +int16 +2x3 +12 B +held +2 ", output "ls")
    assert.equal("Nothing to remove.\n", output "gc")
    s:release()
    holder:kill():wait()
    assert.same({}, decoded("ls").names)
  end)

  it("tells other contents from arrays, and passes over other programs' sections", function()
    local win32 = require "spec.support.windows.win32"
    local READ_WRITE_RESERVED = 0x4000004
    local foreign = win32.CreateFileMappingW(
      win32.INVALID_HANDLE,
      nil,
      READ_WRITE_RESERVED,
      0,
      4096,
      win32.wide "foreign"
    )
    local channel = shstore.channel(1, { name = "inbox" })
    local names = decoded("ls").names
    win32.CloseHandle(foreign)
    channel:release()
    assert.same({ 1, "inbox", "channel" }, { #names, names[1].name, names[1].type })
  end)

  it("says which name it cannot find", function()
    local outcome = rig.shstore("rm", "absent é")
    assert.equal(1, outcome.status)
    assert.matches("absent é", outcome.stderr)
  end)

  it("finds the machine fit", function()
    local report, statuses = decoded "doctor", {}
    for _, check in ipairs(report.checks) do
      statuses[check.name] = check.status
    end
    assert.same(
      { true, "ok", "ok", "ok" },
      { report.ok, statuses.heap, statuses.handles, statuses.commit }
    )
  end)

  it("refuses to be a worker by hand, or with libraries that it cannot load", function()
    assert.equal(2, rig.shstore("worker", "x").status)
    local outcome = rig.shstore("worker", "--", "no/lua51.dll", "no/shstore.dll", "-E", "-e", "")
    assert.equal(1, outcome.status)
    assert.matches("cannot load the host's libraries: no/lua51.dll", outcome.stderr)
  end)
end)
