function love.conf(settings)
  settings.window = nil -- main.lua opens it, once the workers are forked
  settings.modules.audio = false
end
