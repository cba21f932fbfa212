std = "luajit"
max_line_length = 100
self = false

-- The type of a function cannot be broken across lines.
files["lua/shstore/init.lua"] = { max_comment_line_length = 120 }
files["spec"] = { std = "+busted" }
files["examples/love"] = { globals = { "love" } }
files["spec/hosts/player"] = { globals = { "love" } }
files["examples/simulation"] = { read_globals = { "log" } }
files["examples/nginx"] = { read_globals = { "ngx" } }
