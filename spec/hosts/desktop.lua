local support = require "spec.support"

local function start_display()
  local server = support.start { "Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset" }
  support.defer(function()
    server:kill("TERM"):wait()
  end)
  return ":" .. server:read_line()
end

--- The environment in which LÖVE has a screen and a home of its own, until the spec ends.
return function()
  support.require_program "love"
  support.require_program "Xvfb"
  local home = support.tmpdir()
  return {
    DISPLAY = start_display(),
    SDL_VIDEODRIVER = "x11",
    DBUS_SESSION_BUS_ADDRESS = "disabled:",
    LIBGL_ALWAYS_SOFTWARE = 1,
    HOME = home,
    XDG_RUNTIME_DIR = home,
  }
end
