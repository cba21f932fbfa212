"""Writes files with Pillow into a folder, and prints as JSON what Pillow and torchvision make of
them. It first checks the PNGs that shstore has saved there, against the arrays beside them."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms
from torchvision.transforms import functional

FOLDER = Path(sys.argv[1])
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
NUMBERS = itertools.count()
RANDOM = np.random.default_rng(1)


def picture(width, height):
    """Smooth in one half, and noise in the other."""
    noise = RANDOM.integers(0, 256, (height, width, 4), np.uint8)
    pixels = np.array(Image.fromarray(noise[:5, :5]).resize((width, height)))
    pixels[: height // 2] = noise[: height // 2]
    return Image.fromarray(pixels)


def write(image, kind, **options):
    path = FOLDER / f"{next(NUMBERS)}.JPEG"
    image.save(path, kind, **options)
    return path


def upright(path, channels=3):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return image.convert("RGBA").convert(MODES[channels])


def case(path, expected, **options):
    saved = FOLDER / f"{next(NUMBERS)}.npy"
    np.save(saved, np.atleast_3d(np.array(expected)))
    return {"path": str(path), "expected": str(saved), "options": options}


def exif(orientation):
    tags = Image.Exif()
    tags[0x112] = orientation
    return tags


def files():
    rgba = picture(67, 45)
    rgb = rgba.convert("RGB")
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        yield write(rgba.convert(mode), "PNG")
    yield write(rgb.quantize(16), "PNG", transparency=3)
    yield write(Image.fromarray(RANDOM.integers(0, 65536, (9, 7), np.uint16)), "PNG")
    for mode, progressive in itertools.product(("L", "RGB"), (False, True)):
        yield write(rgba.convert(mode), "JPEG", progressive=progressive, optimize=True)
    yield write(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG")
    yield write(rgb, "JPEG", keep_rgb=True)
    yield write(rgb, "MPO", save_all=True, append_images=[rgb.rotate(180)])
    for orientation in range(1, 9):
        yield write(rgb, "JPEG", exif=exif(orientation), subsampling=orientation % 3)


def decoding():
    return [case(path, upright(path, n), channels=n) for path in files() for n in MODES]


def resizing():
    cases = []
    for turn in range(60):
        width, height, *size = RANDOM.integers(1, [400, 400, 150, 150]).tolist()
        path = write(picture(width, height).convert("RGB"), "JPEG", exif=exif(turn % 8 + 1))
        channels = 1 if turn % 3 == 0 else 3
        image = upright(path, channels)
        top, left, down, across = transforms.RandomResizedCrop.get_params(image, (0.1, 1), (0.5, 2))
        expected = functional.hflip(functional.resized_crop(image, top, left, down, across, size))
        options = {"channels": channels, "layout": "hwc", "size": size}
        cases.append(case(path, expected, crop=[left, top, across, down], flip=1, **options))
        side = max(size) + turn % 5
        expected = functional.center_crop(functional.resize(image, side), size)
        cases.append(case(path, expected, crop="center", resize=side, **options))
    return cases


def normalising():
    path = write(picture(50, 40).convert("RGB"), "JPEG")
    options = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    expected = functional.normalize(functional.to_tensor(upright(path)), **options)
    return [case(path, expected.numpy(), size=[40, 50], **options)]


def random_boxes():
    image = torch.empty(3, 24, 40)
    draw = transforms.RandomResizedCrop.get_params
    boxes = (draw(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000))
    return [[left, top, width, height] for top, left, height, width in boxes]


def read_back(path):
    return np.array_equal(np.atleast_3d(Image.open(path)), np.load(path.with_suffix(".npy")))


torch.manual_seed(1)
saved = {path.stem: read_back(path) for path in FOLDER.glob("*.png")}
works = decoding, resizing, normalising, random_boxes
print(json.dumps({"saved": saved} | {work.__name__: work() for work in works}))
