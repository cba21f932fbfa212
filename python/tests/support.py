"""Other processes for the tests, and what this one holds."""

import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import shstore

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHSTORE_BUILD", ROOT / "build"))
LIB = Path(shstore.__file__).parent / "lib"
PATIENCE = 60

library = ctypes.CDLL(LIB / "libshstore.so.0")
LUA_ENV = {"LUA_PATH": f"{LIB}/lua/?.lua;{LIB}/lua/?/init.lua;;", "LUA_CPATH": f"{LIB}/?.so;;"}


def live_bytes():
    usage = (ctypes.c_uint64 * 5)()
    assert library.shstore_stats(usage) == 0
    return usage[0]


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def names():
    return [name for name in os.listdir("/dev/shm") if f"-pytest-{os.getpid()}-" in name]


def state_of(pid):
    """As in /proc/PID/stat. A process that is gone is "X"."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_alive(pid):
    return state_of(pid) not in "XZ"


def children(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, path.read_text().split())
    return sorted(found)


def descendants(pid):
    return [each for child in children(pid) for each in [child, *descendants(child)]]


def wait_until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what()}"
        time.sleep(0.005)


def wait_gone(pids, seconds=PATIENCE):
    def left():
        return [pid for pid in pids if is_alive(pid)]

    wait_until(lambda: not left(), lambda: f"{left()} to end", seconds)


def wait_asleep(pid):
    wait_until(lambda: state_of(pid) == "S", lambda: f"{pid} to sleep")


@contextlib.contextmanager
def start(command, env=None, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (env or {})
    with subprocess.Popen(list(map(str, command)), text=True, env=env, **pipes, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def finish(child):
    """The output of a process that must succeed, and write nothing on standard error."""
    output, errors = child.communicate(timeout=5 * PATIENCE)
    assert (child.returncode, errors) == (0, ""), errors
    return output


def run(command, **options):
    with start(command, **options) as child:
        return finish(child)


def start_lua(source, *args):
    quoted = ", ".join(f"[[{arg}]]" for arg in args)
    program = f'local shstore = require "shstore"; (function(...) {source}\nend)({quoted})'
    return start(["luajit", "-e", program], LUA_ENV)


def lua(source, *args):
    with start_lua(source, *args) as child:
        return finish(child)


def start_python(source, *args, **options):
    """In development mode, which reports every resource that was left open."""
    program = "import os, sys, shstore\n" + textwrap.dedent(source)
    return start([sys.executable, "-X", "dev", "-c", program, *args], **options)


def python(source, *args, **options):
    with start_python(source, *args, **options) as child:
        return finish(child)


def indices(batches):
    return [batch["index"].tolist() for batch in batches]
