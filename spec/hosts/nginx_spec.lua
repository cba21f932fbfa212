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
  local args = { server.prefix, server.port, "-g", "daemon off;" }
  server.master = support.start({ "examples/nginx/start" }, { args = args, env = env })
  support.defer(function()
    server.master:kill("TERM"):wait()
  end)
  server.topic = assert(shstore.open("news-" .. server.port, { timeout = 40 }))
  server.visits = assert(shstore.open("visits-" .. server.port, { timeout = 40 }))
  server.topic:publish "first"
  support.wait_until(function()
    return server.master:poll() and error(server.master:wait().stderr) or http.get(server.port, "/")
  end, "nginx to listen")
  return server
end

--- Sends requests for the news after `number`, and returns once the server has counted them.
function Server:hold(number, count)
  self.visits:clear()
  local answers = {}
  for i = 1, count do
    answers[i] = http.ask(self.port, "/?after=" .. number)
  end
  support.wait_until(function()
    return self.visits:get "127.0.0.1" == count
  end, "the requests to be counted")
  return answers
end

--- Publishes `text` to waiting requests, until both workers have had some. Gives their pids.
function Server:wake_both(text)
  local workers, seen = {}, {}
  while #workers < 2 do
    local answers = self:hold(select(2, self.topic:latest()), 8)
    local number = self.topic:publish(text)
    for _, answer in ipairs(answers) do
      local pid, said = answer():match("^news " .. number .. ", from worker (%d+): (.*)\n")
      assert(said == text, said)
      workers[#workers + 1] = not seen[pid] and tonumber(pid) or nil
      seen[pid] = true
    end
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
  it("wakes waiting requests in all workers, across reloads, and leaves no name", function()
    local server = start()
    local workers = server:wake_both "hello"
    local uid = support.read_file("/proc/" .. workers[1] .. "/status"):match "Uid:%s*(%d+)"
    assert.not_equal("0", uid)

    local answer = server:hold(1e9, 1)[1]
    server:reload(workers)
    assert.equal(204, select(2, answer()))
    assert.equal(1, server.visits:get "127.0.0.1")
    server:wake_both(("long "):rep(1000))

    server.topic:release()
    server.visits:release()
    server:quit()
    assert.same({}, support.shm_names())
  end)

  it("sleeps while there is no news", function()
    local server = start()
    for _, pid in ipairs(server:wake_both "hello") do
      support.wait_state(pid, "S")
    end
  end)

  it("goes on when a worker is killed, and refuses a client that another program bars", function()
    local server = start()
    local killed = server:wake_both("before")[1]
    support.kill(killed)
    support.wait_gone(killed)
    server:wake_both "after"
    server.visits:set("127.0.0.1", 1e6)
    assert.equal(429, select(2, http.get(server.port, "/")))
  end)

  it("can use the heap, names and pools in a worker", function()
    local server = start()
    local workers = server:wake_both "hello"
    os.remove(server.prefix .. "/news.lua")
    support.write_file(
      server.prefix .. "/news.lua",
      [[
      local shstore = require "shstore"
      return {
        open = function() end,
        watch = function() end,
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
