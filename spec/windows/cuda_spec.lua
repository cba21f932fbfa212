local support = require "spec.support"

local STAND_IN = support.build .. "/bin/spec/windows/cudart_stand_in.dll"

local function run(source, env)
  return support.start('local shstore = require "shstore" ' .. source, { env = env }):get()
end

describe("CUDA on Windows, with a stand-in for its runtime,", function()
  it("says what to install when there is none", function()
    assert.matches("^false.*cudart.*SHSTORE_CUDART", run "print(shstore.cuda.available())")
  end)

  it("is found in the toolkit under CUDA_PATH", function()
    local toolkit = support.tmpdir()
    local win32 = require "spec.support.windows.win32"
    win32.check(win32.CreateDirectoryW(win32.wide(toolkit .. "/bin"), nil), "mkdir")
    support.write_file(toolkit .. "/bin/cudart64_12.dll", support.read_file(STAND_IN))
    assert.equal("1\n", run("print(shstore.cuda.device_count())", { CUDA_PATH = toolkit }))
  end)

  it("refuses a library that is something else", function()
    local said = run("print(shstore.cuda.available())", { SHSTORE_CUDART = "kernel32.dll" })
    assert.matches("kernel32.dll is not a CUDA runtime", said)
  end)

  it("copies to a device and back from pinned memory", function()
    local source = [[
      local host = shstore.from("int32", { 1, 2, 3 }):pin()
      print(host:is_pinned(), unpack(host:to("cuda"):to("cpu"):totable()))
    ]]
    assert.equal("true\t1\t2\t3\n", run(source, { SHSTORE_CUDART = STAND_IN }))
  end)

  it("names the alternative where there is no IPC, and keeps the storage", function()
    local source = [[
      local device = shstore.from("int32", { 7 }, { device = "cuda" })
      print(select(2, pcall(device.share, device)))
      print(select(2, shstore.cuda.open("uint8", 0, ("\1"):rep(64), 1, 0)))
      print(device:to("cpu")[1])
    ]]
    local advice = 'CUDA IPC is not available[^\n]*to%("cpu"%)'
    local said = run(source, { SHSTORE_CUDART = STAND_IN })
    assert.matches(advice .. ".*" .. advice .. ".*\n7\n$", said)
  end)
end)
