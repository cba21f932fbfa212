--- Dictionaries beside nginx's. NGINX_ROOT is where scripts/unpack-nginx put it, if not in build/.
local bench = require "bench.support"
local make_job = require "bench.cases.dict"
local peer = require "bench.peers.peer"
local shstore = require "shstore"
local support = require "spec.support"

local BYTES = 2 ^ 25
-- Two loops that both wait for memory differ by this much from run to run.
local LEVEL = 1.05

local CONFIGURATION = [[
load_module ROOT/usr/lib/nginx/modules/ndk_http_module.so;
load_module ROOT/usr/lib/nginx/modules/ngx_http_lua_module.so;
events {}
http {
  lua_shared_dict bench 32m;
  init_by_lua_file CHECKOUT/bench/peers/nginx_peer.lua;
  # Debian's defaults for these are system directories.
  access_log off;
  client_body_temp_path temp;
  fastcgi_temp_path temp;
  proxy_temp_path temp;
  scgi_temp_path temp;
  uwsgi_temp_path temp;
}
]]

local function start_nginx()
  local root = os.getenv "NGINX_ROOT" or support.root .. "/build/nginx"
  if not support.read_file(root .. "/.complete") then
    return bench.skip("nginx", "it has not been unpacked by scripts/unpack-nginx")
  end
  local prefix = support.build .. "/bench/"
  local text = CONFIGURATION:gsub("%u+", { ROOT = root, CHECKOUT = support.root })
  -- stylua: ignore
  return peer.start("nginx", {
    "env", "LD_LIBRARY_PATH=" .. root .. "/libraries",
    "LUA_PATH=" .. root .. "/usr/share/lua/5.1/?.lua;" .. package.path,
    root .. "/usr/sbin/nginx", "-e", "stderr", "-p", prefix,
    "-c", support.write_file(prefix .. "nginx.conf", text),
  })
end

local function ours(name, options, call, key_count, processes)
  local dict, job
  return {
    name = name,
    setup = function()
      dict = shstore.dict(options)
      job = make_job(dict, call, key_count, processes)
    end,
    run = function(n)
      job.run(n)
    end,
    teardown = function()
      job.close()
      dict:release()
    end,
  }
end

local nginx = start_nginx()

local function compare(call, key_count, processes)
  local name = ("A dictionary's %s, %d keys, %s"):format(
    call,
    key_count,
    processes == 1 and "one process" or "two processes"
  )
  local cases, targets =
    {
      ours("on the heap", {}, call, key_count, processes),
      ours("by name", { shared = "name", bytes = BYTES }, call, key_count, processes),
    }, {}
  if nginx then
    local work = ("%s%s %d"):format(call, processes == 2 and "Twice" or "", key_count)
    for i, case in ipairs(cases) do
      targets[i] = { case = case.name, against = "ngx.shared.DICT", within = LEVEL }
    end
    cases[#cases + 1] = nginx:best(work, "ngx.shared.DICT")
  end
  bench.compare { name = name, cases = cases, targets = targets }
end

for processes = 1, 2 do
  for _, key_count in ipairs { 1000, 100000 } do
    for _, call in ipairs { "get", "set", "incr" } do
      compare(call, key_count, processes)
    end
  end
end

if nginx then
  nginx:stop()
end
