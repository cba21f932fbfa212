"""Arrays, channels and a data loader that Python shares with Lua and C, with no copies."""

import operator
from collections.abc import Iterable
from typing import Any

from . import _types

try:
    from ._native import VERSION, Channel, Topic, open
except ImportError as error:
    raise ImportError(
        f"shstore cannot load its C library ({error}). Run `pip install ./python` in a checkout "
        "of shstore, or install a wheel that was built for this system."
    ) from error

from . import _native
from ._loader import Loader
from ._server import Error

__all__ = ["Channel", "Error", "Loader", "Topic", "new", "open", "share"]
__version__ = VERSION


def new(
    dtype: Any,
    shape: int | Iterable[int],
    name: str | None = None,
    tensors: _types.Tensors = "numpy",
) -> Any:
    """A zeroed array in shared memory. With a name, any process can open it by that."""
    sizes = tuple(shape) if isinstance(shape, Iterable) else (operator.index(shape),)
    return _native.new(_types.type_of(dtype), sizes, name, tensors)


def share(array: Any) -> str:
    """A handle by which another process can open a shared array, or a contiguous view of one."""
    plain = _types.as_ndarray(array)
    if plain is None:
        raise TypeError(f"share takes an array or a tensor, got a {type(array).__name__}")
    handle = _native.share(plain)
    if handle is None:
        raise ValueError(
            "the array is not a contiguous part of shared memory: make one with shstore.new, "
            "and copy into that"
        )
    return handle
