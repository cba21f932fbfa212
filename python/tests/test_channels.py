import asyncio
import contextlib
import errno
import gc
import math
import os
import pickle
import select
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import shstore
from support import PATIENCE, finish, live_bytes, lua, python, start_lua, start_python, wait_asleep


def there_and_back(value):
    channel = shstore.Channel(1)
    channel.send(value)
    return channel.receive(0)


def from_lua(source):
    channel = shstore.Channel()
    lua(f"assert(shstore.open(...):send((function() {source} end)()))", channel.share())
    return channel


VALUES = [
    *(None, True, False, 0, 31, 32, -1, 2**31, -(2**31), 2**53, 2**53 + 1, -(2**63), 2**64 - 1),
    *(0.5, -0.0, 2.0, 1e300, math.inf, math.nan, b"", b"\0\xff", b"x" * 100_000),
    *([], [1, None, [b"deep"]], {"a": {"b": 1}, 5: 2, 0.5: 3, False: 4, "\udcff": 5}),
]


def test_values_come_back_as_they_were_sent():
    assert repr([there_and_back(value) for value in VALUES]) == repr(VALUES)


def test_other_values_arrive_as_their_nearest_kind():
    sent = ["é", (1, 2), bytearray(b"a"), Path("/a"), np.float32(0.5), np.int8(3), np.True_]
    assert repr(there_and_back(sent)) == repr(["é".encode(), [1, 2], b"a", b"/a", 0.5, 3, True])
    assert there_and_back([np.array(4), {}, {2: b"b", 1: b"a"}]) == [4, [], [b"a", b"b"]]


def test_lua_gets_its_own_kinds():
    channel, array = shstore.Channel(), shstore.new("int32", (2, 2))
    sent = {"list": [10, "é"], "wide": 2**40, "huge": 2**60, "array": array[1], "own": np.ones(2)}
    channel.send(sent)
    lua(
        """local value = shstore.open(...):receive()
        assert(value.list[1] == 10 and value.list[2] == "é" and #value.list == 2)
        assert(rawequal(value.wide, 2 ^ 40) and tostring(value.huge) == "1152921504606846976LL")
        assert(value.own:type() == "float64" and value.own[2] == 1)
        value.array:fill(6)
        value.own:fill(6)""",
        channel.share(),
    )
    assert array.tolist() == [[0, 0], [6, 6]] and sent["own"].tolist() == [1, 1]


def test_lua_tables_become_lists_and_dicts():
    value = from_lua(
        """local backwards = {}
        for i = 3, 1, -1 do backwards[i] = { i } end
        local long = ("x"):rep(100)
        return { backwards = backwards, mixed = { 7, name = "n" }, holes = { [1] = 1, [3] = 3 },
          numbers = { 3, 0.5, 2 ^ 40, 5LL, 7ULL }, long = { long, long }, [true] = {} }"""
    ).receive(0)
    assert value == {
        "backwards": [[1], [2], [3]],
        "mixed": {1: 7, "name": b"n"},
        "holes": {1: 1, 3: 3},
        "numbers": [3, 0.5, 2**40, 5, 7],
        "long": [b"x" * 100] * 2,
        True: [],
    }
    assert list(map(type, value["numbers"])) == [int, float, int, int, int]


def test_a_table_that_comes_twice_is_one_object():
    value = from_lua("local t = { list = { 1 } } t.again, t.self = t.list, t return t").receive(0)
    assert value["self"] is value and value["again"] is value["list"]


def test_shared_arrays_go_by_reference_and_others_by_copy():
    shared, private = shstore.new("int32", (4, 4)), np.arange(6, dtype=">i2").reshape(2, 3)
    shared[:] = np.arange(16).reshape(4, 4)
    sent = [shared, shared[1:3], shared.T, private, private.astype("i2")[:, ::2], np.ones((0, 2))]
    received = there_and_back(sent)
    assert [array.tolist() for array in received] == [array.tolist() for array in sent]
    assert [np.shares_memory(*pair) for pair in zip(sent, received)] == [True] * 2 + [False] * 4
    assert not np.shares_memory(there_and_back(received[3]), received[3])


def test_a_message_keeps_its_array_until_the_channel_goes():
    before, channel = live_bytes(), shstore.Channel()
    channel.send(shstore.new("uint8", 1 << 20))
    assert live_bytes() > before + (1 << 20)
    del channel
    assert live_bytes() == before


def test_channels_and_topics_travel_in_messages_handles_and_pickles(name):
    channel, topic = shstore.Channel(8, name), shstore.Topic()
    others = [there_and_back(channel), shstore.open(name), pickle.loads(pickle.dumps(channel))]
    for number, other in enumerate(others):
        other.send(number)
        assert channel.receive(0) == number
    there_and_back([topic])[0].publish(b"news")
    assert shstore.open(topic.share()).latest() == (b"news", 1)


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("return { s = shstore.new('uint8', 4096), f = function() os.exit(3) end }", errno.EPERM),
        ("return require 'shstore.data'.tar", errno.EPERM),
        ("return setmetatable({}, {})", errno.ENOMSG),
        ("return shstore.struct 'float x;' ()", errno.ENOMSG),
        ("return { shstore.mutex() }", errno.ENOMSG),
        ("return { [{}] = 1 }", errno.ENOMSG),
    ],
)
def test_what_only_lua_can_make_is_refused_and_the_channel_goes_on(source, code):
    channel = from_lua(source)
    channel.send(b"next")
    with pytest.raises(OSError) as caught:
        channel.receive(0)
    assert caught.value.errno == code and channel.receive(0) == b"next"


def test_what_cannot_be_sent_is_refused_and_nothing_is_queued():
    channel, array, endless = shstore.Channel(), shstore.new("int8", 1), []
    endless.append(endless)
    for value, error, words in [
        (print, TypeError, "builtin_function_or_method cannot be sent"),
        ({1}, TypeError, "set cannot be sent"),
        (2**64, OverflowError, "64 bits"),
        (-(2**63) - 1, OverflowError, "64 bits"),
        ({None: 1}, TypeError, "key"),
        ({math.nan: 1}, TypeError, "key"),
        ({(1, 2): 1}, TypeError, "key"),
        (endless, ValueError, "contains itself"),
        (np.array([True]), TypeError, "no type bool"),
        (np.array([print]), TypeError, "no type object"),
        (np.zeros((1,) * 9), ValueError, "8 dimensions"),
    ]:
        with pytest.raises(error, match=words):
            channel.send([array, value])
    with pytest.raises(TimeoutError):
        channel.receive(0)


def test_messages_and_refusals_leak_no_python_objects():
    channel, topic, array = shstore.Channel(), shstore.Topic(), shstore.new("int8", 4)

    def rounds(count):
        for number in range(count):
            value = {f"key{number}": [array[1:], np.ones(2).T[::2], 1e3 + number, channel]}
            channel.send(value)
            topic.publish(channel.receive(0))
            topic.latest()
            pickle.dumps(topic)
            for fail in partial(channel.send, [value, {1}]), partial(channel.receive, 0):
                with contextlib.suppress(TypeError, TimeoutError):
                    fail()
        topic.publish(None)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(array), sys.getrefcount(channel)

    before, after = rounds(100), rounds(1000)
    assert after[0] - before[0] < 200 and after[1:] == before[1:]


def test_timeouts_and_closing():
    channel = shstore.Channel(1)
    with pytest.raises(TimeoutError):
        channel.receive(timeout=0.06)
    channel.send(1)
    with pytest.raises(TimeoutError):
        channel.send(shstore.new("int8", 1), timeout=0.06)
    channel.close()
    with pytest.raises(BrokenPipeError):
        channel.send(2)
    assert channel.receive() == 1
    with pytest.raises(BrokenPipeError):
        channel.receive()
    with pytest.raises(OSError, match="capacity"):
        shstore.Channel(0)


def test_waits_let_other_threads_run():
    channel, received = shstore.Channel(1), []

    def consume():
        received.extend(int(channel.receive(PATIENCE)[0]) for _ in range(200))

    threads = [threading.Thread(target=consume) for _ in range(3)]
    for thread in threads:
        thread.start()
    for number in range(600):
        channel.send(np.array([number]), PATIENCE)
    for thread in threads:
        thread.join()
    assert sorted(received) == list(range(600))


def test_ctrl_c_ends_every_wait(name):
    source = """
        full = shstore.Channel(1)
        full.send(1)
        for wait in (
            shstore.Channel().receive,
            shstore.Topic().receive,
            lambda: full.send(2),
            lambda: shstore.open(sys.argv[1], timeout=None),
        ):
            try:
                print(flush=True)
                wait()
            except KeyboardInterrupt:
                print("interrupted", flush=True)
    """
    with start_python(source, name) as child:
        for _ in range(4):
            child.stdout.readline()
            wait_asleep(child.pid)
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == "interrupted\n"
        finish(child)


def test_a_message_that_comes_with_ctrl_c_is_neither_lost_nor_doubled():
    # Nothing between the two calls of `map` runs handlers, so `receive` finds the signal pending.
    source = """
        import ctypes, functools, operator, signal
        channel = shstore.Channel()
        channel.send(7)
        interrupt = functools.partial(ctypes.pythonapi.PyErr_SetInterruptEx, signal.SIGINT)
        try:
            list(map(operator.call, [interrupt, channel.receive]))
        except KeyboardInterrupt:
            if os.fork() == 0:
                try:
                    print("the child got", channel.receive(0), flush=True)
                finally:
                    os._exit(0)
            os.wait()
            print(channel.receive(0))
    """
    assert python(source) == "7\n"


def test_a_forked_child_shares_channels_and_arrays():
    channel, array = shstore.Channel(), shstore.new("int32", 1)
    source = """
        channel, array = map(shstore.open, sys.argv[1:])
        if os.fork() == 0:
            array[0] = 5
            channel.send(array)
            sys.exit()
        os.wait()
        print(channel.receive(0)[0], array[0])
    """
    with start_python(source, channel.share(), shstore.share(array)) as child:
        assert finish(child) == "5 5\n"


def test_an_event_loop_waits_on_the_descriptor():
    channel = shstore.Channel()
    assert select.select([channel], [], [], 0)[0] == []

    async def receive():
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(channel, ready.set)
        with start_lua("shstore.open(...):send 'hello'", channel.share()) as child:
            await asyncio.wait_for(ready.wait(), PATIENCE)
            finish(child)
        loop.remove_reader(channel)
        return channel.receive(0)

    assert asyncio.run(receive()) == b"hello"


def test_a_topic_keeps_its_last_values_for_every_reader(name):
    topic = shstore.Topic(2, name)
    with pytest.raises(FileNotFoundError):
        topic.latest()
    assert [topic.publish({"step": step}) for step in range(3)] == [1, 2, 3]
    for reader in shstore.open(name), shstore.open(name):
        assert reader.latest() == ({"step": 2}, 3)
        assert [reader.receive(0), reader.receive(0)] == [({"step": 1}, 2), ({"step": 2}, 3)]
        with pytest.raises(TimeoutError):
            reader.receive(0)


def test_a_topic_carries_arrays_to_and_from_lua():
    topic, array = shstore.Topic(), shstore.new("int32", 1)
    topic.publish(array)
    lua(
        """local topic = shstore.open(...)
        topic:publish { frame = topic:latest():fill(4):clone() }""",
        topic.share(),
    )
    assert select.select([topic], [], [], PATIENCE)[0] == [topic]
    value, number = topic.receive(0)
    assert (value["frame"].tolist(), number, array[0]) == ([4], 2, 4)


def test_a_topic_refuses_a_function():
    topic = shstore.Topic()
    with pytest.raises(TypeError):
        topic.publish(os.getpid)
    with pytest.raises(FileNotFoundError):
        topic.latest()
