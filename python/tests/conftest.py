"""Every test is checked for leaks: of shared memory, descriptors, names and processes."""

import gc
import os
import signal

import pytest
import shstore
from support import PATIENCE, children, descriptors, live_bytes, names, wait_until


@pytest.fixture(scope="session", autouse=True)
def heap():
    """The heap's own descriptor stays once it has been made."""
    shstore.new("uint8", 1)
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A job that a shell runs in the background ignores SIGINT, and so would its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_hangs():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(6 * PATIENCE)
    yield
    signal.alarm(0)


@pytest.fixture(autouse=True)
def no_leaks():
    def usage():
        gc.collect()
        return live_bytes(), descriptors(), names(), children(os.getpid())

    before = usage()
    yield
    # The workers of a loader that was killed take a moment to follow it.
    wait_until(lambda: usage() == before, lambda: f"{usage()} to be {before} again")


@pytest.fixture
def name(request):
    return f"shstore-pytest-{os.getpid()}-{abs(hash(request.node.name))}"


@pytest.fixture
def script(tmp_path):
    """Writes a Lua file that returns a small loader's options, with changes. NONE removes one."""

    def write(changes="", before=""):
        path = tmp_path / "loader.lua"
        path.write_text(f"""
            local shstore, NONE = require "shstore", {{}}
            {before}
            local options = {{
              size = 10, batch_size = 4, workers = 2, seed = 1,
              fields = {{ index = "int64", epoch = "int32" }},
              sample = function(index, out, epoch) out.index[1], out.epoch[1] = index, epoch end,
            }}
            for key, value in pairs {{ {changes} }} do
              options[key] = value
              if value == NONE then options[key] = nil end
            end
            return options""")
        return path

    return write
