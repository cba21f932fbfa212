"""The luajit process behind a Loader: starting it, talking to it, and making sure that it ends."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, BinaryIO

from . import _native
from ._native import Channel

PACKAGE = Path(__file__).resolve().parent

# How often a wait checks that the process is alive.
CHECK_SECONDS = 0.05
# Lua's loader gives a running sample one second to finish.
CLOSING_SECONDS = 1.5


class Error(Exception):
    """The Lua side of a loader raised an error or has ended, or the loader cannot be used."""

    __module__ = "shstore"


# The servers that this process started. A fork waits for the lock, so that it misses none. That is
# reentrant because a collection, which may close a server, can begin anywhere.
_servers: set["Server"] = set()
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    while _servers:
        _servers.pop().disown()


os.register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork,
)


def _find_luajit() -> str:
    # The second place serves an environment that was not activated.
    found = shutil.which("luajit") or shutil.which("luajit", path=os.path.dirname(sys.executable))
    if found is None:
        raise Error(
            "a Loader needs the program luajit, and there is none on PATH. Install LuaJIT 2.1 "
            "(on Debian: apt-get install luajit; with conda: conda install -c conda-forge luajit)."
        )
    return found


def _kill_on_hangup(reader: int, group: int) -> None:
    """Has the kernel kill a process group once a pipe has no writer, whatever the group is doing.

    A parent-death signal would not do, since it comes when the thread that started it ends.
    """
    fcntl.fcntl(reader, fcntl.F_SETOWN, -group)
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)


def _describe(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"killed by signal {-status}"


class Server:
    """Runs server.lua, which describes the requests. It is killed when this process ends."""

    def __init__(self) -> None:
        self.is_ours = True
        self._requests = Channel()
        self._refusal: str | None = None
        command: list[str | Path] = [_find_luajit(), PACKAGE / "server.lua", PACKAGE / "lib"]
        with _lock:
            self._lifeline = self._start(command)
            _servers.add(self)

    def _start(self, command: list[str | Path]) -> BinaryIO:
        # In a session of its own, it does not get the terminal's Ctrl-C.
        reader, writer = os.pipe()
        lifeline = open(writer, "wb", buffering=0)
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[reader], start_new_session=True
            )
            _kill_on_hangup(reader, self._process.pid)
        finally:
            os.close(reader)
        # It does nothing before it has read this, and exits if this process dies first.
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(self._requests.share().encode())
        return lifeline

    def check(self) -> None:
        """Raises unless the process is there to answer."""
        status = self._process.poll()
        if self._refusal is None and status is None:
            return
        if threading.current_thread().daemon and not threading.main_thread().is_alive():
            raise SystemExit  # The interpreter is exiting, and this ends the thread silently.
        raise Error(
            self._refusal or f"the loader's Lua process has ended: {_describe(status or 0)}"
        )

    def request(self, verb: str, replies: Channel, *args: Any) -> None:
        """Closing `replies` cancels the request."""
        while True:
            self.check()
            with contextlib.suppress(TimeoutError, BrokenPipeError):
                return self._requests.send([verb, replies, *args], CHECK_SECONDS)

    def receive(self, replies: Channel) -> Any:
        """The next reply, or None if the channel was closed."""
        while True:
            self.check()
            try:
                reply = replies.receive(CHECK_SECONDS)
            except TimeoutError:
                continue
            except BrokenPipeError:
                return None
            if isinstance(reply, dict) and "error" in reply:
                raise Error(reply["error"].decode(errors="replace"))
            return reply

    def call(self, verb: str, *args: Any) -> Any:
        replies = Channel(1)
        self.request(verb, replies, *args)
        return self.receive(replies)

    def stop_requests(self) -> None:
        """The process exits once it has finished the request in hand."""
        self._refusal = "the loader is closed"
        self._requests.close()

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> None:
        """Waits for the process, kills it if that takes too long, and frees what it held."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSING_SECONDS)
        finally:
            with _lock:
                self._lifeline.close()
                self.is_ours = False
                _servers.discard(self)
            self.kill()
            self._process.wait()
        _native.trim()

    def disown(self) -> None:
        """For the child of a fork, which must neither use the process nor keep it alive."""
        self._refusal = "the loader belongs to the process that made it: make another in this one"
        self.is_ours = False
        self._process.returncode = 0
        self._lifeline.close()
