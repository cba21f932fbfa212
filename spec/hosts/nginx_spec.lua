local http = require "spec.hosts.http"
local shstore = require "shstore"
local support = require "spec.support"

local function nginx_root()
  local unpacked = support.root .. "/build/nginx"
  if support.read_file(unpacked .. "/.complete") then
    return unpacked
  elseif not support.read_file "/usr/lib/nginx/modules/ngx_http_lua_module.so" then
    pending "nginx and its Lua module are not installed, or unpacked by scripts/unpack-nginx"
  end
  return false
end

local Server = {}
Server.__index = Server

local function start()
  local env = { NGINX_ROOT = nginx_root() }
  local server = setmetatable({ prefix = support.tmpdir(), port = http.reserve_port() }, Server)
  server.name, server.requests = "requests-" .. server.port, 0
  local args = { server.prefix, server.port, "-g", "daemon off;" }
  server.master = support.start({ "examples/nginx/start" }, { args = args, env = env })
  support.defer(function()
    server.master:kill("TERM"):wait()
  end)
  support.wait_until(function()
    return server.master:poll() and error(server.master:wait().stderr) or http.get(server.port, "/")
  end, "nginx to listen")
  return server
end

--- Asks until both workers have answered. Every answer must be `expected`, and be counted in turn.
function Server:ask_both(number, expected)
  local workers, seen = {}, {}
  while #workers < 2 do
    self.requests = self.requests + 1
    local body = http.get(self.port, "/" .. number)
    local line, count, pid = body:match "(.-)\nrequest (%d+), from worker (%d+)"
    assert.same({ expected, self.requests }, { line, tonumber(count) }, body)
    workers[#workers + 1] = not seen[pid] and tonumber(pid) or nil
    seen[pid] = true
  end
  return workers
end

function Server:reload(workers)
  self.master:kill "HUP"
  for _, pid in ipairs(workers) do
    support.wait_gone(pid)
  end
end

function Server:quit()
  self.master:kill("QUIT"):get()
  assert.equal("", support.read_file(self.prefix .. "/error.log"))
end

-- Workers that root starts become another user, and close their /proc entries to everyone else.
describe("the server in examples/nginx", function()
  it("has one counter and one mapped table, in all workers and across reloads", function()
    local server = start()
    local workers = server:ask_both(360, "360 = 2 * 2 * 2 * 3 * 3 * 5")
    local uid = support.read_file("/proc/" .. workers[1] .. "/status"):match "Uid:%s*(%d+)"
    assert.not_equal("0", uid)

    assert(shstore.load(server.prefix .. "/factors.npy", { mode = "shared" }))[360] = 360
    server:ask_both(360, "360 = 360")

    server:reload(workers)
    workers = server:ask_both(360, "360 = 360")

    support.start("examples/nginx/sieve.lua", { args = { server.prefix .. "/factors.npy" } }):get()
    server:ask_both(360, "360 = 360")
    server:reload(workers)
    server:ask_both(360, "360 = 2 * 2 * 2 * 3 * 3 * 5")

    local requests = assert(shstore.open(server.name))
    assert.equal(server.requests, tonumber(requests[1]))
    requests:release()

    server:quit()
    assert.equal("ENOENT", select(3, shstore.open(server.name)))
  end)

  it("keeps its count when a worker is killed", function()
    local server = start()
    local killed = server:ask_both(9991, "9991 = 97 * 103")[1]
    support.kill(killed)
    support.wait_gone(killed)
    server:ask_both(999983, "999983 = 999983")
    for _, path in ipairs { "/0", "/1", "/1000001", "/x" } do
      assert.equal(404, select(2, http.get(server.port, path)))
    end
  end)

  it("can use the heap, names and pools in a worker", function()
    local server = start()
    local workers = server:ask_both(4, "4 = 2 * 2")
    os.remove(server.prefix .. "/factors.lua")
    support.write_file(
      server.prefix .. "/factors.lua",
      [[
      local shstore = require "shstore"
      return {
        load = function() end,
        answer = function()
          local sum = shstore.new("int32", 1)
          local named = shstore.from("int32", { 5 }, { shared = "name" })
          for _, start in ipairs { "fork", "fresh" } do
            local pool = shstore.pool { workers = 1, start = start }
            pool:call(function()
              assert((ngx == nil) == (start == "fresh"))
              sum[1] = sum[1] + named[1] + 2
            end)
            pool:close()
          end
          named:release()
          ngx.print(sum[1])
        end,
      }]]
    )
    server:reload(workers)
    local body = http.get(server.port, "/")
    assert.equal("14", body, support.read_file(server.prefix .. "/error.log"))
    server:quit()
  end)
end)
