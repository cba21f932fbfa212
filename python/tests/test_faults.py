"""Kills, interruptions and exits. The fixture no_leaks checks that each leaves nothing."""

import os
import signal
import threading

import pytest
import shstore
from support import (
    PATIENCE,
    children,
    descendants,
    finish,
    indices,
    live_bytes,
    python,
    start_python,
    wait_asleep,
    wait_gone,
    wait_until,
)

pytestmark = pytest.mark.slow

LONG = "size = 10000"
# The script's first argument is a channel, on which this says that it has been reached.
BEFORE = "local news = ... local function hang() news:send(true) shstore.channel():receive() end"
HANGS_AT_5 = "sample = function(i, out) if i == 5 then hang() end out.index[1] = i end"


@pytest.mark.parametrize(
    ("changes", "before"),
    [
        pytest.param("", "news:send(true) while true do end", id="loading"),
        pytest.param(HANGS_AT_5, "", id="waiting for a worker"),
        pytest.param(f"workers = 0, {HANGS_AT_5}", "", id="in a sample"),
        pytest.param("", "io.popen 'exec sleep 100' hang()", id="with a program of its own"),
    ],
)
def test_killing_python_ends_the_lua_side_whatever_it_is_doing(script, name, changes, before):
    news = shstore.Channel()
    named = f"kept = shstore.new('uint8', 1, {{ name = '{name}' }})"
    path = script(changes, f"{BEFORE} {named} {before}")
    source = "list(shstore.Loader(sys.argv[1], shstore.open(sys.argv[2])))"
    with start_python(source, path, news.share()) as child:
        news.receive(PATIENCE)
        family = descendants(child.pid)
        child.kill()
        wait_gone(family)
        assert family and child.communicate() == ("", "")


def test_a_forked_child_does_not_keep_the_lua_side_alive(script):
    source = """
        loader = shstore.Loader(sys.argv[1])
        if os.fork() == 0:
            print(os.getpid(), flush=True)
        os.read(0, 1)
    """
    with start_python(source, script()) as child:
        forked = int(child.stdout.readline())
        family = [pid for pid in descendants(child.pid) if pid != forked]
        child.kill()
        wait_gone(family)
        assert len(family) == 4 and child.communicate() == ("", "")
        wait_gone([forked])


def test_killing_the_lua_side_fails_the_next_batch_and_keeps_the_delivered(script):
    with shstore.Loader(script(LONG)) as loader:
        epoch = iter(loader)
        delivered = [next(epoch), next(epoch)]
        family = descendants(os.getpid())
        os.kill(family[0], signal.SIGKILL)
        wait_gone(family)
        for use in lambda: next(epoch), lambda: next(epoch), lambda: iter(loader):
            with pytest.raises(shstore.Error, match="has ended: killed by signal 9"):
                use()
        assert loader.state_dict()["batch"] == 3
    others = [shstore.new("int64", 4) for _ in range(100)]
    assert indices(delivered) == [[1, 2, 3, 4], [5, 6, 7, 8]] and len(others) == 100


def test_killing_the_lua_side_ends_a_wait(script):
    news = shstore.Channel()
    with shstore.Loader(script(HANGS_AT_5, BEFORE), news) as loader:
        (server,) = children(os.getpid())
        killer = threading.Thread(
            target=lambda: news.receive(PATIENCE) and os.kill(server, signal.SIGKILL)
        )
        killer.start()
        with pytest.raises(shstore.Error, match="killed by signal 9"):
            list(loader)
        killer.join()


def test_a_worker_that_is_killed_is_reported(script):
    changes = "sample = function(i) if i == 2 then os.exit(7) end end"
    with shstore.Loader(script(changes)) as loader, pytest.raises(shstore.Error) as caught:
        list(loader)
    assert caught.match("sample 2 failed.*exit status 7")


def test_leaving_loops_early_takes_no_more_memory(script, capfd):
    changes = f"""{LONG}, scoped = true, prefetch = 2, fields = {{ x = {{ "uint8", 2^19 }} }},
        sample = function() end"""
    before = live_bytes()
    with shstore.Loader(script(changes)) as loader:
        for _ in range(50):
            for _ in loader:
                break
        assert loader.state_dict()["epoch"] == 50
        wait_until(lambda: live_bytes() < before + 12 * 2**20, lambda: "the batches to be freed")
    assert capfd.readouterr() == ("", "")


def test_ctrl_c_at_the_terminal_interrupts_only_python_and_loses_no_batch(script):
    news, gate = shstore.Channel(), shstore.Channel()
    changes = """sample = function(i, out)
        if i == 5 then news:send(true) gate:receive() end
        out.index[1] = i
    end"""
    source = """
        epoch = iter(shstore.Loader(sys.argv[1], *map(shstore.open, sys.argv[2:])))
        print(next(epoch)["index"], flush=True)
        try:
            print(flush=True)
            next(epoch)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(*[batch["index"] for batch in epoch])
    """
    args = script(changes, "local news, gate = ..."), news.share(), gate.share()
    with start_python(source, *args, start_new_session=True) as child:
        assert [child.stdout.readline() for _ in range(2)] == ["[1 2 3 4]\n", "\n"]
        news.receive(PATIENCE)
        wait_asleep(child.pid)
        os.killpg(child.pid, signal.SIGINT)
        assert child.stdout.readline() == "interrupted\n"
        gate.send(True)
        assert finish(child) == "[5 6 7 8] [ 9 10]\n"


@pytest.mark.parametrize(("changes", "before"), [("", "hang()"), (HANGS_AT_5, "")])
def test_ctrl_c_that_is_not_caught_shows_only_its_own_traceback(script, changes, before):
    news = shstore.Channel()
    source = "list(shstore.Loader(sys.argv[1], shstore.open(sys.argv[2])))"
    path = script(changes, f"{BEFORE} {before}")
    with start_python(source, path, news.share(), start_new_session=True) as child:
        news.receive(PATIENCE)
        wait_asleep(child.pid)
        family = descendants(child.pid)
        os.killpg(child.pid, signal.SIGINT)
        output, errors = child.communicate(timeout=PATIENCE)
        wait_gone(family)
    assert output == "" and errors.count("Traceback") == 1
    assert errors.endswith("\nKeyboardInterrupt\n")


def test_a_forked_child_keeps_its_batch_and_leaves_the_loader_to_its_parent(script):
    source = """
        loader = shstore.Loader(sys.argv[1])
        epoch = iter(loader)
        batch, parent_is_done = next(epoch), shstore.Channel()
        if os.fork() == 0:
            for use in lambda: next(epoch), lambda: iter(loader):
                try:
                    use()
                except shstore.Error as error:
                    assert "belongs to the process that made it" in str(error)
                else:
                    sys.exit(1)
            assert len(list(shstore.Loader(sys.argv[1]))) == 100
            loader.close()
            sys.exit()
        assert os.wait()[1] == 0
        if os.fork() == 0:
            parent_is_done.receive()
            print(batch["index"])
            sys.exit()
        del batch
        print(sum(1 for _ in epoch), sum(1 for _ in loader), flush=True)
        parent_is_done.send(True)
        assert os.wait()[1] == 0
    """
    assert python(source, script("size = 400")) == "99 100\n[1 2 3 4]\n"


def test_a_loader_outlives_the_thread_that_made_it(script):
    made = []
    thread = threading.Thread(target=lambda: made.append(shstore.Loader(script())))
    thread.start()
    thread.join()
    wait_gone([thread.native_id])
    with made[0] as loader:
        assert len(list(loader)) == 3


def test_closing_from_another_thread_ends_a_wait(script):
    news = shstore.Channel()
    loader = shstore.Loader(script(HANGS_AT_5, BEFORE), news)
    closer = threading.Thread(target=lambda: news.receive(PATIENCE) and loader.close())
    closer.start()
    with pytest.raises(shstore.Error, match="the loader is closed"):
        list(loader)
    closer.join()


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "os._exit(0)",
        "cycle = [loader, epoch, batch]; cycle.append(cycle)",
        "in_thread(lambda: [None for _ in itertools.count() for _ in loader])",
        "in_thread(shstore.Channel().receive)",
    ],
)
def test_exiting_in_the_middle_of_an_epoch_is_quiet(script, ending):
    source = f"""
        import itertools, threading
        def in_thread(target):
            threading.Thread(target=target, daemon=True).start()
        loader = shstore.Loader(sys.argv[1])
        epoch = iter(loader)
        batch = next(epoch)
        print(flush=True)
        input()
        {ending}
    """
    with start_python(source, script(LONG)) as child:
        child.stdout.readline()
        family = descendants(child.pid)
        child.stdin.write("\n")
        assert finish(child) == "" and len(family) == 4
        wait_gone(family)
