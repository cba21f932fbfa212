--- Just enough HTTP to ask a server of the spec's own, on loopback.
local ffi = require "ffi"
local posix = require "spec.support.posix"
local support = require "spec.support"

ffi.cdef [[
struct http_address { uint16_t family; uint8_t port[2], host[4], zero[8]; };
int http_socket(int, int, int) __asm__("socket");
int http_setsockopt(int, int, int, const int *, unsigned) __asm__("setsockopt");
int http_bind(int, const struct http_address *, unsigned) __asm__("bind");
int http_connect(int, const struct http_address *, unsigned) __asm__("connect");
int http_getsockname(int, struct http_address *, unsigned *) __asm__("getsockname");
]]

local C = ffi.C
local AF_INET, STREAM_CLOEXEC, SOL_SOCKET, SO_REUSEADDR = 2, 0x80001, 1, 2

local http = {}

local function open(port)
  local bytes = { math.floor(port / 256), port % 256 }
  local address = ffi.new("struct http_address", AF_INET, bytes, { 127, 0, 0, 1 })
  return posix.check(C.http_socket(AF_INET, STREAM_CLOEXEC, 0), "socket"), address
end

--- A free port. It stays bound until the spec ends, so that no other program is given it.
function http.reserve_port()
  local fd, address = open(0)
  support.defer(function()
    posix.C.close(fd)
  end)
  C.http_setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, ffi.new("int[1]", 1), 4)
  posix.check(C.http_bind(fd, address, 16), "bind")
  posix.check(C.http_getsockname(fd, address, ffi.new("unsigned[1]", 16)), "getsockname")
  return address.port[0] * 256 + address.port[1]
end

--- Sends a request, and gives a function that waits for the body and the status of its answer.
--- Those are nil if nobody listens.
function http.ask(port, path)
  local fd, address = open(port)
  local is_sent = C.http_connect(fd, address, 16) == 0
  if is_sent then
    posix.write(fd, ("GET %s HTTP/1.0\r\n\r\n"):format(path))
  end
  return function()
    local answer = ""
    repeat
      local bytes = is_sent and posix.read(fd)
      answer = answer .. (bytes or "")
    until not bytes
    posix.C.close(fd)
    return answer:match "\r\n\r\n(.*)", tonumber(answer:match "^%S+ (%d+)")
  end
end

function http.get(port, path)
  return http.ask(port, path)()
end

return http
