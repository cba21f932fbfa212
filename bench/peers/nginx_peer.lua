--- ngx.shared.DICT, through lua-resty-core. nginx runs this file as it starts, and never listens.
local make_job = require "bench.cases.dict"
local serve = require "bench.peers.serve"

local ngx = rawget(_G, "ngx")
local works = {}

-- nginx's own `print` writes to its log.
rawset(_G, "print", function(line)
  io.stdout:write(line, "\n")
end)

for _, call in ipairs { "get", "set", "incr" } do
  for processes, suffix in ipairs { "", "Twice" } do
    works[call .. suffix] = {
      ["ngx.shared.DICT"] = function(key_count)
        ngx.shared.bench:flush_all()
        ngx.shared.bench:flush_expired()
        return make_job(ngx.shared.bench, call, key_count, processes)
      end,
    }
  end
end

serve.forever(
  ("%d, with lua-resty-core %s"):format(ngx.config.nginx_version, require("resty.core").version),
  works
)
os.exit(0)
