local support = require "spec.support"

local PYTHON = os.getenv "SHSTORE_PYTHON" or "python3"

-- Spelt as make spells it, so that the dependency files that it has written still apply.
local BUILD = support.build:gsub("^" .. support.root:gsub("%p", "%%%0") .. "/", "")

local CAN_TEST = [[
import importlib.util, os, sys, sysconfig
assert sys.version_info >= (3, 11) and os.path.exists(sysconfig.get_path("include") + "/Python.h")
assert importlib.util.find_spec("numpy") and importlib.util.find_spec("pytest")]]

local function make(...)
  support.allow_seconds(300)
  local command = { "make", "BUILD=" .. BUILD, ... }
  local outcome = support.start(command, { env = { MAKEFLAGS = false } }):wait(290)
  assert(outcome.ok, outcome.stdout .. outcome.stderr)
  return outcome.stdout
end

-- `make test-python` also runs the slow tests, which include those of examples/python.
describe("the Python package", function()
  it("passes the quick ones of its tests, in python/tests", function()
    if support.sanitized then
      pending "Python is not built with the sanitizer"
    elseif not support.run({ PYTHON, "-c", CAN_TEST }).ok then
      pending "SHSTORE_PYTHON must be Python 3.11 or later, with its headers, NumPy and pytest"
    end
    local report = make("test-python", "PYTEST_ARGS=-m 'not slow'")
    support.note("pytest: %s", report:match "%d+ passed")
  end)

  it("passes ruff and mypy, with all other Python here", function()
    support.require_program "ruff"
    support.require_program "mypy"
    make "lint-python"
  end)
end)
