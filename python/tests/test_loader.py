import json
import os
import pickle
import threading

import numpy as np
import pytest
import shstore
from support import children, indices, live_bytes, lua, python, wait_until

IN_ORDER = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]
RESUME = """resume = {
  version = 1, epoch = 3, batch = %d, seed = 1, size = 10, batch_size = 4, world = 1 }"""
STREAM = """size = NONE, sources = { 1, 2 }, stream = function(source)
  local item = source * 10
  return function() item = item + 1 return item <= source * 10 + 5 and item or nil end
end"""


def epoch_of(loader):
    return {int(epoch) for batch in loader for epoch in batch["epoch"]}


@pytest.mark.parametrize("workers", ["workers = 0", "start = 'fresh'", "start = 'spawn'", ""])
def test_a_loop_is_an_epoch_of_dicts_of_arrays(script, workers):
    with shstore.Loader(script(workers)) as loader:
        batches = list(loader)
        assert len(loader) == 3 and indices(batches) == IN_ORDER
        assert {name: array.dtype for name, array in batches[0].items()} == {
            "index": np.int64,
            "epoch": np.int32,
        }
        assert batches[0]["epoch"].tolist() == [1] * 4 and epoch_of(loader) == {2}


def test_the_batches_are_those_that_lua_gets(script):
    path = script("shuffle = true, seed = 5")
    in_lua = lua(
        """for batch in shstore.loader(dofile(...)):epoch(3) do
          print(table.concat(batch.index:totable(), " "))
        end""",
        path,
    )
    with shstore.Loader(path) as loader:
        loader.set_epoch(3)
        assert indices(loader) == [list(map(int, line.split())) for line in in_lua.splitlines()]


def test_the_script_gets_values_and_finds_its_neighbours(script, tmp_path):
    (tmp_path / "neighbour.lua").write_text("return { size = 3 }")
    checks = """local text, nothing, table, shared, last = ...
        assert(select("#", ...) == 5 and text == "é" and nothing == nil and last == nil)
        assert(arg[0]:find "loader.lua$" and table.path == "/a")
        shared:fill(table.n)"""
    shared, path = shstore.new("int8", 1), script("size = require('neighbour').size", checks)
    with shstore.Loader(path, "é", None, {"n": 7, "path": b"/a"}, shared, None) as loader:
        assert indices(loader) == [[1, 2, 3]] and shared[0] == 7


def test_a_batch_is_the_memory_that_the_worker_filled(script):
    handles = shstore.Channel()
    changes = "sample = NONE, size = 4, batch = function(_, out) sent:send(out.index:share()) end"
    with shstore.Loader(script(changes, "local sent = ..."), handles) as loader:
        (batch,) = loader
        assert np.shares_memory(batch["index"], shstore.open(handles.receive(0)))


@pytest.mark.parametrize("scoped", ["true", "false"])
def test_memory_is_recycled_once_python_drops_it_and_never_before(script, scoped):
    changes = f"""size = 200, batch_size = 1, scoped = {scoped},
        fields = {{ x = {{ "int32", 2^15 }} }},
        sample = function(index, out) out.x:fill(index) end"""
    with shstore.Loader(script(changes)) as loader:
        kept, places = {}, set()
        for number, batch in enumerate(loader, 1):
            places.add(batch["x"].ctypes.data)
            if number % 40 == 0:
                kept[number] = batch["x"][0, 5:]
        if scoped == "true":
            assert len(places) < 100
    assert all((view == number).all() for number, view in kept.items())


def test_nothing_but_the_caller_keeps_a_batch(script):
    changes = """size = 1, batch_size = 1, scoped = true, fields = { x = { "uint8", 2^22 } },
        sample = function() end"""
    with shstore.Loader(script(changes)) as loader:
        before, epoch = live_bytes(), iter(loader)
        batch = next(epoch)
        assert live_bytes() > before + 2**22
        del batch
        wait_until(lambda: live_bytes() < before + 2**20, lambda: "the batch to be freed")


def test_ragged_fields_values_and_batches_without_fields(script):
    changes = """size = 4, fields = { t = { "int16", -1, lengths = "n" }, v = "value" },
        sample = function(i)
          return { t = { i, i == 2 and i or nil }, v = i == 2 and "b" or nil }
        end"""
    with shstore.Loader(script(changes)) as loader:
        (batch,) = loader
    assert batch["t"].tolist() == [[1, 0], [2, 2], [3, 0], [4, 0]]
    assert batch["n"].tolist() == [1, 2, 1, 1] and batch["v"] == [None, b"b", None, None]
    with shstore.Loader(script("fields = NONE, sample = function(i) return i end")) as loader:
        assert list(loader) == IN_ORDER


def test_set_epoch_passes_its_number_on_unchanged(script):
    with shstore.Loader(
        script("sampler = function(e) return { unpack({ 1, 2, 3, 4, 5 }, 1, e + 1) } end")
    ) as loader:
        for epoch, length in (0, 1), (4, 2), (0, 1):
            loader.set_epoch(np.int64(epoch))
            assert loader.state_dict()["epoch"] == epoch
            assert len(loader) == length and epoch_of(loader) == {epoch}
        assert epoch_of(loader) == {1}
        with pytest.raises(ValueError, match="at least 0"):
            loader.set_epoch(-1)
        with pytest.raises(TypeError):
            loader.set_epoch(1.5)


@pytest.mark.parametrize("kind", ["size = 10", STREAM])
@pytest.mark.parametrize("taken", [0, 1, 2])
def test_a_state_is_the_place_of_python_and_resumes_there(script, kind, taken):
    path = script(f"{kind}, shuffle = true, seed = NONE")
    with shstore.Loader(path) as loader:
        loader.set_epoch(0)
        epoch = iter(loader)
        for _ in range(taken):
            next(epoch)
        state = json.loads(json.dumps(loader.state_dict()))
        rest, following = indices(epoch), indices(loader)
    assert (state["epoch"], state["batch"], len(rest)) == (0, taken + 1, 3 - taken)
    assert (loader.state_dict()["epoch"], loader.state_dict()["batch"]) == (2, 1)
    with shstore.Loader(path) as loader:
        for sets_epoch in False, True:
            loader.load_state_dict(state)
            assert loader.state_dict() == state
            if sets_epoch:
                loader.set_epoch(state["epoch"])
            assert [indices(loader), indices(loader)] == [rest, following]


@pytest.mark.parametrize(
    "changes",
    [
        "scoped = true",
        "size = 0",
        RESUME % 2,
        RESUME % 4,
        "on_error = 'skip', sample = function(i) assert(i > 4) end",
        "sampler = function() return { { 1 }, { 2 }, { 3 } } end",
    ],
)
def test_the_state_after_each_batch_is_the_one_that_lua_has(script, changes):
    path = script(changes)
    in_lua = lua(
        """local loader = shstore.loader(dofile(...))
        local function show()
          for key, value in pairs(loader:state()) do io.write(("%s=%d "):format(key, value)) end
          print()
        end
        for _ in loader:epoch() do show() end
        show()""",
        path,
    )
    with shstore.Loader(path) as loader:
        states = [loader.state_dict() for _ in loader] + [loader.state_dict()]
    assert [{f"{key}={value}" for key, value in state.items()} for state in states] == [
        set(line.split()) for line in in_lua.splitlines()
    ]


def test_a_state_that_does_not_fit_changes_nothing(script):
    with shstore.Loader(script()) as loader:
        state = loader.state_dict()
        with pytest.raises(shstore.Error, match="resume was saved with batch_size = 5"):
            loader.load_state_dict(state | {"batch_size": 5})
        with pytest.raises(shstore.Error, match="resume"):
            loader.load_state_dict({})
        with pytest.raises(TypeError, match="state_dict"):
            loader.load_state_dict(None)
        assert loader.state_dict() == state and indices(loader) == IN_ORDER


def test_a_stream_has_no_length_and_an_unordered_loader_no_state(script):
    with shstore.Loader(script(STREAM)) as loader:
        with pytest.raises(TypeError, match="^a stream has no length"):
            len(loader)
        assert loader and sum(indices(list(loader)), []) == [*range(11, 16), *range(21, 26)]
    with shstore.Loader(script("ordered = false")) as loader:
        assert sorted(indices(loader)) == IN_ORDER
        with pytest.raises(shstore.Error, match="^a loader with ordered = false has no state"):
            loader.state_dict()


def test_a_new_loop_ends_the_one_before(script):
    with shstore.Loader(script()) as loader:
        old = iter(loader)
        next(old)
        new = iter(loader)
        with pytest.raises(shstore.Error, match="ended by a later one"):
            next(old)
        del old
        assert epoch_of(new) == {2} and list(new) == []


def test_an_iterator_keeps_its_loader(script):
    assert indices(iter(shstore.Loader(script()))) == IN_ORDER
    assert children(os.getpid()) == []


def test_a_closed_loader_refuses_and_keeps_its_batches(script):
    loader = shstore.Loader(script())
    epoch = iter(loader)
    batch = next(epoch)
    loader.close()
    loader.close()
    for use in lambda: next(epoch), lambda: iter(loader), lambda: len(loader):
        with pytest.raises(shstore.Error, match="the loader is closed"):
            use()
    assert indices([batch]) == IN_ORDER[:1] and loader.state_dict()["batch"] == 2
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(loader)


def test_threads_share_an_epoch(script):
    with shstore.Loader(script("size = 400, batch_size = 1")) as loader:
        epoch, seen = iter(loader), []
        threads = [threading.Thread(target=lambda: seen.extend(indices(epoch))) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(seen) == [[index] for index in range(1, 401)]
        assert loader.state_dict()["epoch"] == 2


def test_ranks_share_out_an_epoch(script, monkeypatch):
    path, seen = script("shard = 'auto', shuffle = true"), []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        seen += sum(indices(shstore.Loader(path)), [])
    assert sorted(seen) == list(range(1, 11))


@pytest.mark.parametrize(
    ("changes", "before", "words"),
    [
        ("", "local function broken() error 'boom' end broken()", "(?s)boom.*in function 'broken'"),
        ("", "= nonsense", r"loader\.lua:3: unexpected symbol"),
        ("", "do return 5 end", "must return the table of a loader's options, got 5"),
        ("", "error { code = 1 }", "table: "),
        ("", "os.exit(3)", "has ended: exit status 3"),
        ("batchsize = 1", "", "^unknown option.*batchsize"),
        ("init = function() error 'boom' end", "", "init failed.*boom"),
    ],
)
def test_a_script_that_fails_raises_and_leaves_no_process(script, changes, before, words):
    with pytest.raises(shstore.Error, match=words) as caught:
        shstore.Loader(script(changes, before))
    assert children(os.getpid()) == [] and "server.lua" not in str(caught.value)


def test_bad_arguments_are_refused(script, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.lua"):
        shstore.Loader(tmp_path / "absent.lua")
    with pytest.raises(TypeError, match="cannot be sent"):
        shstore.Loader(script(), print)
    with pytest.raises(ValueError, match="tensors"):
        shstore.Loader(script(), tensors="jax")


def test_without_luajit_it_says_what_to_install(script, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("sys.executable", str(script()))
    with pytest.raises(shstore.Error, match="apt-get install luajit"):
        shstore.Loader(script())


def test_a_sample_that_fails_raises_with_its_traceback(script):
    before = "local function decode(i, epoch) assert(i ~= 6 or epoch > 1, 'boom') end"
    changes = "sample = function(i, out, epoch) decode(i, epoch) out.index[1] = i end"
    with shstore.Loader(script(changes, before)) as loader:
        epoch = iter(loader)
        next(epoch)
        for _ in range(2):
            with pytest.raises(shstore.Error, match="(?s)^sample 6 failed.*boom.*'decode'"):
                next(epoch)
        assert loader.state_dict()["batch"] == 2 and indices(loader) == IN_ORDER


def test_a_batch_with_a_function_is_refused_and_never_run(script, tmp_path):
    mark = tmp_path / "ran"
    changes = f"""fields = NONE, sample = function(i)
        return i == 1 and function() io.open("{mark}", "w") end or i end"""
    with shstore.Loader(script(changes)) as loader:
        epoch = iter(loader)
        with pytest.raises(PermissionError, match="function"):
            next(epoch)
        assert list(epoch) == IN_ORDER[1:] and not mark.exists()


def test_what_the_script_prints_reaches_the_output_and_disturbs_nothing(script):
    before = """io.write(("\\0\\147SM\\n"):rep(3)) print(io.read "*a" == "") io.write "unended" """
    changes = "workers = 0, sample = function(i, out) io.write(' ', i) out.index[1] = i end"
    source = """
        sys.stdout = open(os.devnull, "w")
        assert [len(batch["index"]) for batch in shstore.Loader(sys.argv[1])] == [4, 4, 2]
        sys.stdout.close()
    """
    output = python(source, script(changes, before), encoding="latin-1")
    assert output == "\0\x93SM\n" * 3 + "true\nunended 1 2 3 4 5 6 7 8 9 10"
