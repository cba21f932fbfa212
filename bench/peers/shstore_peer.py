"""Our own Python package, timed in Python as its peers are."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

try:
    import shstore
    import torch
except ImportError as error:
    print(f"missing: {sys.executable} has no {error.name}; set SHSTORE_PYTHON")
    sys.exit()

import multiprocessing

import pytorch_loaders
import serve

SCRIPT = Path(__file__).with_name("python_loader.lua")
Steps = Iterator[Callable[[], None]]


@contextlib.contextmanager
def fashion(shape: tuple[int, ...]) -> Steps:
    images, labels = pytorch_loaders.load(shape)
    with shstore.Loader(SCRIPT, tensors="torch") as loader:

        def step() -> None:
            assert sum(len(batch["label"]) for batch in loader) == len(labels)

        torch.set_num_threads(1)
        pytorch_loaders.check(((each["image"], each["label"]) for each in loader), images, labels)
        yield step


@contextlib.contextmanager
def jpegs(folder: Path) -> Steps:
    count = len(list(folder.glob("*/*")))
    with shstore.Loader(SCRIPT, folder, tensors="torch") as loader:

        def step() -> None:
            samples = 0
            for batch in loader:
                images, labels = batch["image"], batch["label"] - 1
                assert (
                    images.shape == (len(labels), 3, 224, 224) and -2.2 < images[0, 0, 0, 0] < 2.3
                )
                samples += len(labels)
            assert samples == count

        torch.set_num_threads(1)
        step()
        yield step


def echo(requests: shstore.Channel, replies: shstore.Channel) -> None:
    while (array := requests.receive()) is not None:
        replies.send(array)


@contextlib.contextmanager
def there_and_back(size: int, tensors: Any) -> Steps:
    requests, replies = shstore.Channel(tensors=tensors), shstore.Channel(tensors=tensors)
    array = shstore.new("uint8", size, tensors=tensors)
    array[:] = 7
    worker = multiprocessing.get_context("fork").Process(
        target=echo, args=(requests, replies), daemon=True
    )
    worker.start()

    def step() -> None:
        requests.send(array)
        assert replies.receive()[-1].item() == 7

    requests.send(array)
    assert replies.receive().tolist() == [7] * size
    yield step
    requests.send(None)
    worker.join()


if __name__ == "__main__":
    serve.forever(
        shstore.__version__,
        {
            "epoch": lambda _, *shape: {"Loader": partial(fashion, tuple(map(int, shape)))},
            "folder": lambda *words: {"Loader": partial(jpegs, Path(" ".join(words), "folder"))},
            "echo": lambda size, tensors: {"Channel": partial(there_and_back, int(size), tensors)},
        },
    )
