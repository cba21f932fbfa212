"""PyTorch's ways to make an epoch of shuffled float32 batches, scaled by 1/255, of uint8 images."""

import contextlib
import ctypes
import functools
import gzip
import math
import os
from functools import partial

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

STRATEGIES = ("file_descriptor", "file_system")
THREADS = {1: "one thread", 2: "two threads"}
SCALE = 1 / 255

# Below this many elements PyTorch uses one thread, and a call costs as much as its work.
PARALLEL_GRAIN = 32768

# PyTorch is at its best when malloc reuses the pages of large tensors instead of unmapping them.
# These are MALLOC_TRIM_THRESHOLD_ and MALLOC_MMAP_MAX_, for this process and its workers.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
assert ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
assert ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)


def new_shared(shape, dtype):
    """A tensor that need not be copied to be sent, as default_collate makes them."""
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape)


def read_idx(name, header_bytes):
    directory = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    with gzip.open(f"{directory}/train-{name}-ubyte.gz") as file:
        return torch.frombuffer(bytearray(file.read()[header_bytes:]), dtype=torch.uint8)


def tile(source, shape):
    count = math.prod(shape)
    return source.repeat(math.ceil(count / len(source)))[:count].view(shape)


@functools.lru_cache(1)
def load(shape):
    """The same bytes as bench/cases/loader.lua gives shstore."""
    images, labels = read_idx("images-idx3", 16), read_idx("labels-idx1", 8)
    return tile(images, shape), tile(labels, shape[:1]).long()


class Images(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)


class Samples(Images):
    def __getitem__(self, index):
        return self.images[index] * SCALE, self.labels[index]


class Batches(Images):
    def __getitem__(self, indices):
        indices = torch.as_tensor(indices)
        return self.gather(indices), self.labels.index_select(0, indices)

    def new(self, indices, dtype):
        shape = (len(indices), *self.images.shape[1:])
        return new_shared(shape, dtype) if get_worker_info() else torch.empty(shape, dtype=dtype)

    def gather(self, indices):
        chosen = self.images.index_select(0, indices)
        return self.new(indices, torch.float32).copy_(chosen).mul_(SCALE)


class Rows(Batches):
    """Converts one image at a time, so that a large one is scaled while still in the cache."""

    def gather(self, indices):
        batch = self.new(indices, torch.float32)
        for row, index in zip(batch, indices.tolist()):
            row.copy_(self.images[index]).mul_(SCALE)
        return batch


class ByteBatches(Batches):
    """Leaves the conversion to the caller, so that a quarter of the bytes travel."""

    def gather(self, indices):
        return torch.index_select(self.images, 0, indices, out=self.new(indices, torch.uint8))


class Shuffled:
    """Far quicker than a BatchSampler. For workers the indices are lists, which travel by copy."""

    def __init__(self, count, batch_size, for_workers):
        self.count, self.batch_size, self.for_workers = count, batch_size, for_workers

    def __iter__(self):
        batches = torch.randperm(self.count).split(self.batch_size)
        return (indices.tolist() if self.for_workers else indices for indices in batches)


def unchanged(batch):
    return batch


def make_loader(dataset, batch_size, workers, persistent):
    options = {"num_workers": workers}
    if workers:
        options |= {"persistent_workers": persistent, "multiprocessing_context": "fork"}
    if isinstance(dataset, Samples):
        return DataLoader(dataset, batch_size, shuffle=True, **options)
    sampler = Shuffled(len(dataset), batch_size, workers > 0)
    return DataLoader(dataset, None, sampler=sampler, collate_fn=unchanged, **options)


def fingerprints(images, labels):
    """A number for each sample, which depends on its label and on its pixels' sum."""
    return images.flatten(1).long().sum(1) * 256 + labels


def check(batches, images, labels):
    found = []
    for batch, its_labels in batches:
        assert batch.dtype == torch.float32 and batch.shape[1:] == images.shape[1:]
        found.append(fingerprints(batch.mul(255).round_(), its_labels))
    parts = zip(images.split(64), labels.split(64))
    expected = torch.cat([fingerprints(*part) for part in parts])
    found = torch.cat(found)
    assert not torch.equal(found, expected), "not shuffled"
    assert torch.equal(found.sort().values, expected.sort().values), "wrong result"


@contextlib.contextmanager
def epochs(shape, batch_size, kind, threads=1, strategy=None, persistent=True):
    images, labels = load(shape)
    loader = make_loader(kind(images, labels), batch_size, 2 if strategy else 0, persistent)

    def epoch():
        torch.set_num_threads(threads)
        torch.multiprocessing.set_sharing_strategy(strategy or STRATEGIES[0])
        for batch, its_labels in loader:
            yield batch.float().mul_(SCALE) if kind is ByteBatches else batch, its_labels

    def step():
        assert sum(len(its_labels) for _, its_labels in epoch()) == len(labels)

    check(epoch(), images, labels)
    yield step
    del loader


def with_and_without_workers(run, kind, label):
    ways = {f"{label}, no workers, {name}": partial(run, kind, n) for n, name in THREADS.items()}
    for strategy in STRATEGIES:
        ways[f"{label}, two persistent workers, {strategy}"] = partial(run, kind, 1, strategy)
    return ways


def by_sample(batch_size, *shape):
    run = partial(epochs, tuple(map(int, shape)), int(batch_size), Samples, 1)
    return {
        "by sample, no workers": run,
        "by sample, two persistent workers": partial(run, STRATEGIES[0]),
    }


def any_way(batch_size, *shape):
    run = partial(epochs, tuple(map(int, shape)), int(batch_size))
    ways = with_and_without_workers(run, Batches, "batched")
    ways["batched, two new workers an epoch"] = partial(run, Batches, 1, STRATEGIES[0], False)
    ways["batched, two persistent workers send uint8"] = partial(run, ByteBatches, 1, STRATEGIES[0])
    if math.prod(map(int, shape[1:])) > PARALLEL_GRAIN:
        ways |= with_and_without_workers(run, Rows, "row by row") | by_sample(batch_size, *shape)
    return ways


WORKS = {"epoch": any_way, "samples": by_sample}
