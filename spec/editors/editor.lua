--- As much of an editor as it takes to ask lua-language-server for completions.
local json = require "dkjson"
local support = require "spec.support"

local Editor = {}
Editor.__index = Editor

-- The kinds of completion that do not come from a type: plain text, keywords and snippets.
local GUESSES = { [1] = true, [14] = true, [15] = true }

function Editor:notify(method, params, id)
  local body = json.encode { jsonrpc = "2.0", id = id, method = method, params = params }
  self.server:write(("Content-Length: %d\r\n\r\n%s"):format(#body, body))
end

function Editor:ask(method, params)
  self.requests = self.requests + 1
  self:notify(method, params, self.requests)
  while true do
    local length = tonumber(self.server:read_line():match "%d+")
    self.server:read_line()
    local message = json.decode(self.server:read(length))
    if message.id == self.requests and not message.method then
      assert(not message.error, message.error and message.error.message)
      return message.result
    end
  end
end

--- Splits what is shown beside a completion into its first block of code and its prose.
local function describe(markdown)
  local prose = markdown:gsub("```.-```", ""):gsub("@%*[^\n]*", ""):gsub("%-%-%-", "")
  return { signature = markdown:match "```lua\n(.-)\n```" or "", doc = prose:match "%S.*" }
end

--- What is offered in a new file, with the cursor between two pieces of one line.
---@return table<string, { signature: string, doc: string? }>
function Editor:complete(before, after)
  local uri = ("%s/%d.lua"):format(self.project, self.requests)
  local document = { uri = uri, languageId = "lua", version = 1, text = before .. (after or "") }
  self:notify("textDocument/didOpen", { textDocument = document })
  local place = { textDocument = { uri = uri }, position = { line = 0, character = #before } }
  local offered = {}
  for _, item in ipairs((self:ask("textDocument/completion", place) or { items = {} }).items) do
    local name = item.label:match "^[%a_][%w_]*"
    if name and not GUESSES[item.kind] and not offered[name] then
      local shown = self:ask("completionItem/resolve", item).documentation
      offered[name] = describe(shown and shown.value or "")
    end
  end
  self:notify("textDocument/didClose", { textDocument = { uri = uri } })
  return offered
end

--- Opens an empty project that is set up as docs/embedding.md says, until the spec ends.
return function()
  support.require_program "lua-language-server"
  local folder, logs = support.tmpdir(), support.tmpdir()
  local settings =
    { ["runtime.version"] = "LuaJIT", ["workspace.library"] = { support.root .. "/lua" } }
  support.write_file(folder .. "/.luarc.json", json.encode(settings))
  local server =
    support.start { "lua-language-server", "--logpath=" .. logs, "--metapath=" .. logs }
  support.defer(function()
    server:wait()
  end)
  local editor =
    setmetatable({ server = server, project = "file://" .. folder, requests = 0 }, Editor)
  editor:ask("initialize", { rootUri = editor.project, capabilities = { general = {} } })
  editor:notify("initialized", { unused = true })
  support.wait_until(function()
    return editor:complete('local shstore = require "shstore"; shstore.').pool
  end, "the language server to read the library")
  return editor
end
