"""Python's own multiprocessing, with nothing outside the standard library."""

import contextlib
import ctypes
import multiprocessing
import platform
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory

import serve
from transports import TRANSPORTS, worker

FORK = multiprocessing.get_context("fork")


def echo(value):
    return value


def make_bytes(size):
    return b"\7" * size


def make_segment(size):
    segment = SharedMemory(create=True, size=size)
    assert segment.buf
    ctypes.memset(ctypes.byref(ctypes.c_char.from_buffer(segment.buf)), 7, size)
    segment.close()
    return segment.name


@contextlib.contextmanager
def calls(transport):
    with worker(FORK, transport, echo) as call:
        assert call(5) == 5
        yield partial(call, 0)


@contextlib.contextmanager
def pool_calls():
    with FORK.Pool(1) as pool:
        assert pool.apply(echo, (5,)) == 5
        yield partial(pool.apply, echo, (0,))


@contextlib.contextmanager
def returning_bytes(transport, size):
    with worker(FORK, transport, make_bytes) as call:

        def step():
            assert call(size)[-1] == 7

        assert call(size) == make_bytes(size)
        yield step


@contextlib.contextmanager
def returning_segments(size):
    # A worker that started a tracker of its own would report every segment as leaked.
    resource_tracker.ensure_running()
    with worker(FORK, "two one-way Pipes", make_segment) as call:

        def step(expected=b"\7"):
            segment = SharedMemory(call(size))
            assert segment.buf and segment.buf[-len(expected) :] == expected
            segment.close()
            segment.unlink()

        step(make_bytes(size))
        yield step


def empty():
    return {name: partial(calls, name) for name in TRANSPORTS} | {"Pool.apply": pool_calls}


def returning(size):
    copied = {f"bytes, {name}": partial(returning_bytes, name, int(size)) for name in TRANSPORTS}
    return copied | {"SharedMemory, two one-way Pipes": partial(returning_segments, int(size))}


serve.forever(platform.python_version(), {"empty": empty, "return": returning})
