std = "luajit"
max_line_length = 100
self = false

files["spec"] = { std = "+busted" }
files["examples/love"] = { globals = { "love" } }
files["spec/hosts/player"] = { globals = { "love" } }
files["examples/nginx"] = { read_globals = { "ngx" } }
