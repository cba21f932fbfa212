"""NVIDIA DALI on the CPU: epochs of ImageNet's training transform, from a folder."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

try:
    from nvidia import dali
except ImportError:
    print(f"missing: {sys.executable} has no DALI; set SHSTORE_DALI_PYTHON")
    sys.exit()

import serve

BATCH_SIZE = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def graph(folder: Path) -> tuple[Any, Any]:
    files, labels = dali.fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
    images = dali.fn.decoders.image_random_crop(
        files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], device="cpu"
    )
    images = dali.fn.crop_mirror_normalize(
        dali.fn.resize(images, size=[224, 224], antialias=True),
        mean=[255 * value for value in MEAN],
        std=[255 * value for value in STD],
        mirror=dali.fn.random.coin_flip(),
    )
    return images, labels


@contextlib.contextmanager
def epochs(folder: Path, threads: int) -> Iterator[Callable[[], None]]:
    batches = len(list(folder.glob("*/*"))) // BATCH_SIZE
    define = dali.pipeline_def(graph, batch_size=BATCH_SIZE, num_threads=threads, device_id=None)
    pipeline = define(folder)

    def step() -> None:
        for _ in range(batches):
            images, _ = pipeline.run()
            assert images.dtype == dali.types.FLOAT and images[0].shape() == [3, 224, 224]

    pipeline.build()
    step()
    yield step


def ways(*words: str) -> dict[str, Any]:
    folder = Path(" ".join(words)) / "folder"
    return {f"{threads} threads": partial(epochs, folder, threads) for threads in (2, 3)}


if __name__ == "__main__":
    serve.forever(dali.__version__, {"folder": ways})
