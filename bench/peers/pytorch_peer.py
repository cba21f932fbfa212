"""PyTorch: tensors returned by a worker, conversions, and the epochs of pytorch_loaders.py."""

import contextlib
import itertools
import sys
from functools import partial

try:
    import torch
    import torch.multiprocessing
except ImportError:
    print(f"missing: {sys.executable} has no PyTorch; set SHSTORE_PYTHON")
    sys.exit()

import pytorch_loaders
import serve
from transports import TRANSPORTS, worker

# A child forked after OpenMP has run cannot use its threads, so workers come from a clean process.
CLEAN = torch.multiprocessing.get_context("forkserver")
CLEAN.set_forkserver_preload(["torch", "torch.multiprocessing"])


class MakeAndFill:
    """A job that applies its settings once, as it arrives in the worker."""

    def __init__(self, strategy, born_shared, threads):
        self.settings = strategy, born_shared, threads

    def __setstate__(self, state):
        strategy, self.born_shared, threads = state["settings"]
        torch.multiprocessing.set_sharing_strategy(strategy)
        torch.set_num_threads(threads)

    def __call__(self, size):
        if self.born_shared:
            return pytorch_loaders.new_shared((size,), torch.uint8).fill_(7)
        return torch.full((size,), 7, dtype=torch.uint8)


@contextlib.contextmanager
def returning_tensors(size, transport, *settings):
    with worker(CLEAN, transport, MakeAndFill(*settings)) as call:

        def step():
            assert call(size)[-1].item() == 7

        torch.set_num_threads(1)
        assert torch.equal(call(size), torch.full((size,), 7, dtype=torch.uint8))
        yield step


def returning(size):
    size, configurations = int(size), {}
    variants = [("Pipe", True, 1), ("Pipe", False, 1), ("Queue", True, 1)]
    if size > pytorch_loaders.PARALLEL_GRAIN:
        variants.append(("Pipe", True, 2))
    for strategy, variant in itertools.product(pytorch_loaders.STRATEGIES, variants):
        transport, born_shared, threads = variant
        made = "made in shared memory" if born_shared else "moved when sent"
        name = f"{strategy}, {transport}, {made}, {pytorch_loaders.THREADS[threads]}"
        configurations[name] = partial(
            returning_tensors, size, transport, strategy, born_shared, threads
        )
    return configurations


class Echo(MakeAndFill):
    def __call__(self, array):
        return array


@contextlib.contextmanager
def echoing(size, transport, strategy, as_tensor):
    torch.multiprocessing.set_sharing_strategy(strategy)
    torch.set_num_threads(1)
    tensor = torch.full((size,), 7, dtype=torch.uint8)
    array = tensor.share_memory_() if as_tensor else tensor.numpy()
    with worker(CLEAN, transport, Echo(strategy, True, 1)) as call:

        def step():
            torch.multiprocessing.set_sharing_strategy(strategy)
            assert call(array)[-1].item() == 7

        assert call(array).tolist() == [7] * size
        yield step


def echo(size):
    """A tensor that is already in shared memory goes to a worker, and comes back."""
    return {
        f"{strategy}, {transport}": partial(echoing, int(size), transport, strategy, True)
        for strategy, transport in itertools.product(pytorch_loaders.STRATEGIES, TRANSPORTS)
    }


def copies(size):
    """The same with an array that is pickled each way, and so is not shared."""
    strategy = pytorch_loaders.STRATEGIES[0]
    return {name: partial(echoing, int(size), name, strategy, False) for name in TRANSPORTS}


@contextlib.contextmanager
def on_one_thread(step, expected):
    torch.set_num_threads(1)
    assert torch.equal(step().double(), expected)
    yield step


def copy(count, from_type, to_type):
    values = (torch.arange(int(count)) % 251).double()
    source, dtype = values.to(getattr(torch, from_type)), getattr(torch, to_type)
    target = torch.zeros(int(count), dtype=dtype)
    return {
        "copy_, one thread": partial(on_one_thread, partial(target.copy_, source), values),
        "to, one thread": partial(on_one_thread, partial(source.to, dtype), values),
    }


def fill(count):
    target, expected = torch.zeros(int(count)), torch.full((int(count),), 1.5).double()
    return {"fill_, one thread": partial(on_one_thread, partial(target.fill_, 1.5), expected)}


if __name__ == "__main__":
    works = {"return": returning, "echo": echo, "copies": copies, "copy": copy, "fill": fill}
    serve.forever(torch.__version__, works | pytorch_loaders.WORKS)
