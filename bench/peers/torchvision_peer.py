"""torchvision: epochs of ImageNet's training transform, from a folder and through webdataset."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

try:
    import torch
    import torchvision
    import webdataset
except ImportError as error:
    print(f"missing: {sys.executable} has no {error.name}; set SHSTORE_PYTHON")
    sys.exit()

import serve
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

BATCH_SIZE = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SCALE = 1 / (255 * torch.tensor(STD)).view(3, 1, 1)
BIAS = -255 * torch.tensor(MEAN).view(3, 1, 1) * SCALE

AUGMENT = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])


def normalise(pixels: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    floats = pixels.float() if out is None else out[: len(pixels)].copy_(pixels)
    return torch.addcmul(BIAS, floats, SCALE, out=floats)


def decode(encoded: torch.Tensor, as_bytes: bool) -> torch.Tensor:
    pixels = AUGMENT(decode_jpeg(encoded, ImageReadMode.RGB))
    return pixels if as_bytes else normalise(pixels)


def usual_folder(root: Path) -> Dataset:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return ImageFolder(root / "folder", transforms.Compose(steps))


def tensor_folder(root: Path, as_bytes: bool) -> Dataset:
    return ImageFolder(root / "folder", partial(decode, as_bytes=as_bytes), loader=read_file)


def shards(root: Path, as_bytes: bool) -> Dataset:
    def sample(item: dict[str, bytes]) -> tuple[torch.Tensor, int]:
        encoded = torch.frombuffer(bytearray(item["jpg"]), dtype=torch.uint8)
        return decode(encoded, as_bytes), int(item["cls"])

    paths = sorted(map(str, root.glob("*.tar")))
    return webdataset.WebDataset(paths, shardshuffle=len(paths)).shuffle(1000).map(sample)


@contextlib.contextmanager
def epochs(root: Path, make: Callable[[Path], Dataset]) -> Iterator[Callable[[], None]]:
    dataset, count = make(root), len(list(root.glob("folder/*/*")))
    loader = DataLoader(
        dataset,
        BATCH_SIZE,
        shuffle=isinstance(dataset, ImageFolder),
        num_workers=2,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    floats = torch.empty(BATCH_SIZE, 3, 224, 224)

    def step() -> None:
        samples = 0
        for batch, labels in loader:
            if batch.dtype == torch.uint8:
                batch = normalise(batch, floats)
            assert batch.shape == (len(labels), 3, 224, 224) and -2.2 < batch[0, 0, 0, 0] < 2.3
            samples += len(labels)
        assert samples == count

    torch.set_num_threads(1)
    step()
    yield step
    loader = None  # which stops its workers


def ways(makers: dict[str, Callable[..., Dataset]], *words: str) -> dict[str, Any]:
    return {name: partial(epochs, Path(" ".join(words)), make) for name, make in makers.items()}


def both_types(make: Callable[..., Dataset]) -> dict[str, Callable[..., Dataset]]:
    return {
        "decode_jpeg, v2, workers send uint8": partial(make, as_bytes=True),
        "decode_jpeg, v2, workers send float32": partial(make, as_bytes=False),
    }


if __name__ == "__main__":
    folders = both_types(tensor_folder) | {"Pillow": usual_folder}
    serve.forever(
        f"{torchvision.__version__} with webdataset {webdataset.__version__}",
        {"folder": partial(ways, folders), "shards": partial(ways, both_types(shards))},
    )
