"""PyTorch's padded batches of tokens, and torchvision's listing of a folder."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

try:
    import numpy
    import torch
    from torchvision.datasets import ImageFolder
except ImportError as error:
    print(f"missing: {sys.executable} has no {error.name}; set SHSTORE_PYTHON")
    sys.exit()

import serve
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

Batch = tuple[torch.Tensor, torch.Tensor]


class Paragraphs(Dataset):
    """Cut into tensors beforehand, and fetched a whole batch at a time."""

    def __init__(self, tokens: torch.Tensor, lengths: torch.Tensor) -> None:
        self.paragraphs, self.lengths = tokens.split(lengths.tolist()), lengths.numpy()

    def __getitem__(self, indices: list[int]) -> tuple[torch.Tensor, Any]:
        chosen = [self.paragraphs[index] for index in indices]
        return pad_sequence(chosen, batch_first=True), self.lengths[indices]


class Shuffled:
    """The batches of one of shstore's epochs, so that PyTorch pays nothing for its sampler."""

    def __init__(self, order: torch.Tensor, sizes: torch.Tensor) -> None:
        self.batches = [indices.tolist() for indices in order.split(sizes.tolist())]

    def __iter__(self) -> Iterator[list[int]]:
        return iter(random.sample(self.batches, len(self.batches)))


def unchanged(batch: Any) -> Any:
    return batch


def as_array(batch: Any) -> Any:
    """An array this small goes through a pipe sooner than a tensor's shared memory is opened."""
    return batch[0].numpy(), batch[1]


@contextlib.contextmanager
def epochs(directory: str, collate: Any, workers: int) -> Iterator[Callable[[], None]]:
    corpus = {k: torch.from_numpy(v) for k, v in numpy.load(f"{directory}/corpus.npz").items()}
    options: dict[str, Any] = {"num_workers": workers, "collate_fn": collate}
    if workers:
        options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
        options |= {"prefetch_factor": 8}
    dataset = Paragraphs(corpus["tokens"], corpus["lengths"])
    loader = DataLoader(
        dataset, None, sampler=Shuffled(corpus["order"], corpus["sizes"]), **options
    )

    def epoch() -> Iterator[Batch]:
        for tokens, lengths in loader:
            yield torch.as_tensor(tokens), torch.from_numpy(lengths)

    def step() -> None:
        assert sum(len(lengths) for _, lengths in epoch()) == len(corpus["lengths"])

    torch.set_num_threads(1)
    assert sum(tokens.sum().item() for tokens, _ in epoch()) == corpus["tokens"].sum().item()
    yield step


def tokens(directory: str) -> dict[str, Any]:
    return {
        "no workers": partial(epochs, directory, unchanged, 0),
        "two persistent workers send tensors": partial(epochs, directory, unchanged, 2),
        "two persistent workers send arrays": partial(epochs, directory, as_array, 2),
    }


@contextlib.contextmanager
def listing(directory: str) -> Iterator[Callable[[], Any]]:
    assert len(ImageFolder(directory).classes) == 100
    yield partial(ImageFolder, directory)


def folder(directory: str) -> dict[str, Any]:
    return {"ImageFolder": partial(listing, directory)}


if __name__ == "__main__":
    serve.forever(torch.__version__, {"tokens": tokens, "folder": folder})
