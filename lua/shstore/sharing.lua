--- Handles, opening, weak references and statistics.
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.sharing"

methods.share = native.share
methods.is_shared = native.is_shared
methods.sharing = native.sharing
methods.fd = native.fd
methods.incref = native.incref
methods.decref = native.decref
methods.weak = require "shstore.native.weak"

return { open = native.open, stats = native.stats, trim = native.trim }
