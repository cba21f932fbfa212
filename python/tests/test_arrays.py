import copy
import errno
import pickle

import numpy as np
import pytest
import shstore
from support import finish, live_bytes, lua, start_lua

TYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()


def test_every_type_is_the_same_memory_in_lua():
    arrays = [shstore.new(dtype, (2, 3)) for dtype in TYPES]
    for array, dtype in zip(arrays, TYPES):
        assert type(array) is np.ndarray and array.dtype == dtype and not array.any()
        array[1, 0] = 7
    seen = lua(
        """for _, handle in ipairs { ... } do
          local s = assert(shstore.open(handle))
          print(s:type(), table.concat(s:shape(), "x"), s[4])
          s[6] = 9
        end""",
        *map(shstore.share, arrays),
    )
    assert seen.splitlines() == [f"{dtype}\t2x3\t7" for dtype in TYPES]
    assert all(array.tolist() == [[0, 0, 0], [7, 0, 9]] for array in arrays)


def test_an_array_outlives_the_process_that_made_it():
    with start_lua(
        'kept = shstore.from("int32", {1, 2}) print(kept:share()) io.flush() io.read()'
    ) as child:
        array = shstore.open(child.stdout.readline())
        finish(child)
    assert array.tolist() == [1, 2]


def test_views_and_buffers_keep_the_memory_and_the_last_frees_it():
    before = live_bytes()
    array = shstore.new(np.float32, 1000)
    array[:] = np.arange(1000)
    handle, view, buffer = shstore.share(array), array[10::2], memoryview(array)
    del array
    assert (view[1], buffer[3]) == (12, 3)
    del view
    assert live_bytes() > before
    del buffer
    assert live_bytes() == before
    with pytest.raises(OSError, match="gone") as caught:
        shstore.open(handle)
    assert caught.value.errno == errno.ESTALE


def test_a_contiguous_view_has_a_handle_of_its_own():
    array = shstore.new("uint8", (4, 16))
    array[:] = np.arange(64).reshape(4, 16)
    for view in array[2], array[1:3].reshape(2, 4, 4), array.view("int32")[3, 1:], array[:0]:
        opened = shstore.open(shstore.share(view))
        assert (opened.dtype, opened.shape) == (view.dtype, view.shape)
        assert opened.tolist() == view.tolist()
        assert np.shares_memory(opened, array) or view.size == 0


def test_memory_is_found_behind_a_buffer():
    array = shstore.new("int16", 8)
    behind = np.frombuffer(memoryview(array), "int16", count=2, offset=4)
    shstore.open(shstore.share(behind))[:] = 5
    assert array.tolist() == [0, 0, 5, 5, 0, 0, 0, 0]


def test_an_empty_array_can_be_shared():
    array = shstore.new("float32", (0, 3))
    assert shstore.open(shstore.share(array)).shape == (0, 3)


def test_read_only_goes_both_ways():
    array = shstore.new("int32", 4)
    view = array.view()
    view.flags.writeable = False
    opened = shstore.open(shstore.share(view))
    array[0] = 3
    assert opened[0] == 3 and memoryview(opened).readonly
    with pytest.raises(ValueError, match="read-only"):
        opened[0] = 1
    with pytest.raises(ValueError):
        opened.flags.writeable = True
    assert shstore.open(shstore.share(np.frombuffer(memoryview(array), "int32"))).flags.writeable
    assert "read-only" in lua(
        "print(pcall(function(s) s[1] = 1 end, shstore.open(...)))", shstore.share(opened)
    )


def test_arrays_pickle_and_copy_by_value():
    array = shstore.new("int64", 3)
    array[:] = 1, 2, 3
    copies = [pickle.loads(pickle.dumps(array, protocol)) for protocol in (2, 5)]
    copies.append(copy.deepcopy(array))
    array[:] = 0
    assert [each.tolist() for each in copies] == [[1, 2, 3]] * 3


def test_bfloat16_keeps_its_bits_and_is_no_integer():
    array = shstore.new("bfloat16", 2)
    assert lua("print(shstore.open(...):fill(1.5):type())", shstore.share(array)) == "bfloat16\n"
    assert array["bfloat16"].tolist() == [0x3FC0] * 2
    with pytest.raises(TypeError):
        array * 2


def test_a_name_is_opened_waited_for_and_taken(name):
    with pytest.raises(FileNotFoundError):
        shstore.open(name)
    with pytest.raises(TimeoutError):
        shstore.open(name, timeout=0.07)
    with start_lua('kept = shstore.new("int8", 2, { name = ... }) io.read()', name) as child:
        array = shstore.open(name, timeout=None)
        with pytest.raises(FileExistsError):
            shstore.new("int8", 2, name)
        finish(child)
    assert array.shape == (2,)


def test_an_array_can_be_made_by_name(name):
    array = shstore.new("float64", [2], name=name)
    lua("shstore.open(...)[2] = 0.5", name)
    assert array.tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: shstore.new("bool", 1), TypeError, "no type bool"),
        (lambda: shstore.new(">i4", 1), TypeError, "no type >i4"),
        (lambda: shstore.new("flaot32", 1), TypeError, "flaot32"),
        (lambda: shstore.new("int8", ()), ValueError, "1 to 8"),
        (lambda: shstore.new("int8", (1,) * 9), ValueError, "1 to 8"),
        (lambda: shstore.new("int8", (2, -1)), ValueError, "negative"),
        (lambda: shstore.new("int8", (2.5,)), TypeError, "integer"),
        (lambda: shstore.new("int8", 2**50), OSError, "memory"),
        (lambda: shstore.new("int8", 1, "a/b"), OSError, "name"),
        (lambda: shstore.new("int8", 1, tensors="jax"), ValueError, "'numpy' or 'torch'"),
        (lambda: shstore.share(np.zeros(3)), ValueError, "shstore.new"),
        (lambda: shstore.share(shstore.new("int8", 4)[::2]), ValueError, "contiguous"),
        (lambda: shstore.share([1]), TypeError, "list"),
        (lambda: shstore.open(shstore.share(shstore.new("int8", 1))[:-3]), OSError, "handle"),
        (lambda: shstore.open("a\0b"), ValueError, "null"),
        (lambda: shstore.open("a", timeout=-1), ValueError, "timeout"),
        (lambda: shstore.open("a", timeout=float("nan")), ValueError, "timeout"),
    ],
)
def test_bad_arguments_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_mutex_is_refused_by_its_kind():
    with start_lua("kept = shstore.mutex() print(kept:share()) io.flush() io.read()") as child:
        with pytest.raises(OSError, match="mutex, not a storage"):
            shstore.open(child.stdout.readline())
        finish(child)
