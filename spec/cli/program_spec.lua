local json = require "dkjson"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, exists = rig.apart(it), rig.exists

local function output(...)
  return support.start({ rig.program, ... }):get()
end

local function decoded(...)
  local text = output("--json", ...)
  local value, position, problem = json.decode(text)
  assert(value and text:sub(position) == "\n", problem or text)
  return value
end

local function persistent(name, ...)
  shstore.new(... or "uint8", select(2, ...) or 1, { name = name, persist = true }):release()
end

local function dead(name, bytes)
  rig
    .holder(function()
      return shstore.new("uint8", bytes, { name = name })
    end)
    :kill()
    :wait()
end

describe("the command line", function()
  it("gives help and the version", function()
    assert.matches("^Usage: shstore", output "--help")
    assert.equal(output "--help", output("gc", "-h"))
    assert.matches("^shstore %d+%.%d+%.%d+\n$", output "--version")
  end)

  local mistakes = {
    ["Usage:"] = {},
    ["unknown command 'list'"] = { "list" },
    ["unknown option '%-%-force'"] = { "gc", "--force" },
    ["unexpected argument 'x'"] = { "gc", "x" },
    ["json does not go with '%l+'"] = { support.is_windows and "worker" or "manager", "--json" },
    ["a name must follow 'rm'"] = { "rm" },
    ["does not go with 'rm'"] = { "rm", "--dry-run", "x" },
  }
  for pattern, words in pairs(mistakes) do
    it(("exits with 2 for '%s'"):format(table.concat(words, " ")), function()
      local outcome = rig.shstore(unpack(words))
      assert.same({ 2, "" }, { outcome.status, outcome.stdout })
      assert.matches(pattern, outcome.stderr)
    end)
  end

  it("fails when its output cannot be written", function()
    local outcome = support.run { "sh", "-c", '"$0" --help >/dev/full', rig.program }
    assert.equal(1, outcome.status)
    assert.matches("cannot write", outcome.stderr)
  end)
end)

describe("ls", function()
  it_apart("aligns a table of names, with readable sizes, and changes nothing", function()
    persistent("weights", "float32", { 1000, 512 })
    persistent("é", "int64", 3)
    dead("left", 1024)
    shstore.new("uint8", 0, { name = "parked" }):incref():release()
    assert.equal(
      [[
NAME     TYPE     SHAPE        SIZE  STATE       HOLDERS  PIDS
left     uint8    1024      1.0 KiB  dead              0  -
parked   uint8    0             0 B  grace             0  -
weights  float32  1000x512  2.0 MiB  persistent        0  -
é        int64    3            24 B  persistent        0  -
]],
      output("ls"):match "NAME.*"
    )
    assert.is_true(exists "left")
  end)

  it_apart("gives each holder of a name", function()
    local s = shstore.new("int16", { 2, 3 }, { name = "n" }):incref()
    local holder = rig.holder(function()
      return s
    end)
    local pids = { support.pid(), holder.pid }
    table.sort(pids)
    local expected = {
      name = "n",
      type = "int16",
      shape = s:shape(),
      bytes = 12,
      state = "held",
      persist = false,
      increfs = 1,
      holders = 2,
      pids = pids,
    }
    assert.same({ expected }, decoded("ls").names)
  end)

  it("finds a heap, and what is in it", function()
    local script = 'local s = require("shstore").new("uint8", 3e6) print "in" io.read()'
    local child, found = support.start(script), nil
    child:read_line()
    for _, heap in ipairs(decoded("ls").heaps) do
      found = heap.pids[1] == child.pid and heap or found
    end
    assert.same({ 1, 1 }, { found.blocks, found.holders })
    assert.is_true(found.bytes >= 3e6)
    assert.matches(found.id .. " +%d%.%d MiB +1 .* 1  " .. child.pid, output "ls")
    child:get()
  end)

  it_apart("tells other contents and damage from arrays", function()
    local mutex = shstore.mutex()
    mutex:share("name", { name = "lock" })
    persistent "torn"
    rig.truncate("torn", 100)
    local names = decoded("ls").names
    assert.same({ "mutex", "damaged" }, { names[1].type, names[2].type })
    mutex:release()
  end)

  it_apart("escapes what a terminal or a parser would act on", function()
    persistent 'a\27[2J\n"\\\255\194\155z'
    assert.is_truthy(output("ls"):find([[a\x1b[2J\x0a"\\\xff\xc2\x9bz  ]], 1, true))
    assert.equal('a\27[2J\n"\\\u{fffd}\194\155z', decoded("ls").names[1].name)
    assert.is_truthy(rig.shstore("rm", "b\27").stderr:find([['b\x1b']], 1, true))
  end)
end)

describe("gc", function()
  it_apart("removes only the names that nothing holds", function()
    dead("a", 1024)
    dead("b", 1024)
    persistent "kept"
    support.write_file("/dev/shm/foreign", ("\0"):rep(5000))
    local s = shstore.new("uint8", 1, { name = "held" })
    assert.equal("a  1.0 KiB\nb  1.0 KiB\nWould remove 2 names, 2.0 KiB.\n", output("gc", "-n"))
    assert.same(
      { dry_run = true, removed = { "a", "b" }, bytes = 2048, in_grace = 0 },
      decoded("gc", "--dry-run")
    )
    assert.matches("Removed 2 names", output "gc")
    assert.same({ "foreign", "held", "kept" }, support.shm_names())
    assert.equal("Nothing to remove.\n", output "gc")
    s:release()
  end)
end)

describe("rm", function()
  it_apart("removes names whether held or not, and goes on after a failure", function()
    persistent "-a"
    support.write_file("/dev/shm/foreign", "x")
    local s = shstore.from("uint8", { 3 }, { name = "b" })
    local outcome = rig.shstore("rm", "--json", "absent", "foreign", "/b", "--", "-a")
    assert.equal(1, outcome.status)
    assert.same({ removed = { "/b", "-a" } }, (json.decode(outcome.stdout)))
    assert.matches("'absent'\n.*'foreign' was not made by shstore\n$", outcome.stderr)
    assert.same({ "foreign" }, support.shm_names())
    assert.equal(3, s[1])
  end)

  it_apart("is silent when it succeeds", function()
    persistent "a"
    assert.equal("", output("rm", "a"))
  end)
end)

describe("doctor", function()
  local function checks(report)
    local by_name = {}
    for _, check in ipairs(report.checks) do
      by_name[check.name] = check.status .. ": " .. check.detail
    end
    return by_name
  end

  it_apart("warns of a small /dev/shm and a missing manager, and leaves nothing", function()
    local report = decoded "doctor"
    assert.is_true(report.ok)
    assert.matches("^ok", checks(report).heap)
    assert.matches("^warning: /dev/shm has 8.0 MiB free of 8.0 MiB", checks(report).names)
    assert.matches("^warning: SHSTORE_MANAGER", checks(report).manager)
    assert.matches("^CHECK +STATUS +DETAIL\nheap +ok", output "doctor")
    assert.same({}, support.shm_names())
  end, 8 * 2 ^ 20)

  it("warns where holes cannot be punched", function()
    support.require_program "strace"
    local log = support.tmpdir() .. "/log"
    local refusing = "--inject=fallocate:error=EOPNOTSUPP"
    local outcome = support.run { "strace", "-o", log, refusing, rig.program, "doctor", "--json" }
    assert.matches("^warning: .*punching holes", checks(json.decode(outcome.stdout)).heap)
  end)

  it("fails when names cannot work", function()
    local outcome = support.run(
      { rig.program, "doctor", "--json" },
      { tmpfs = { ["/dev"] = 4096 } }
    )
    assert.equal(1, outcome.status)
    assert.matches("^failed: .*/dev/shm", checks(json.decode(outcome.stdout)).names)
  end)
end)
