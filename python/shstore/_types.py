"""Element types, and the conversions that the C half leaves to Python."""

import os
import sys
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

Tensors = Literal["numpy", "torch"]

# NumPy has no bfloat16. A record keeps the bits, and cannot be taken for integers by mistake.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

# In the order of shstore_type.
NAMES = (
    *("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)
DTYPES = tuple(BFLOAT16 if name == "bfloat16" else np.dtype(name) for name in NAMES)
TYPES = {dtype: number for number, dtype in enumerate(DTYPES)}

MOST_DIMS = 8


def type_of(dtype: Any) -> int:
    """The shstore_type of a name, a NumPy type or a PyTorch type."""
    name = str(dtype).removeprefix("torch.")
    if name in NAMES:
        return NAMES.index(name)
    found = None if name != str(dtype) else TYPES.get(np.dtype(dtype))
    if found is None:
        raise TypeError(f"shstore has no type {name}: convert to one of {', '.join(NAMES)}")
    return found


def as_ndarray(value: Any) -> np.ndarray[Any, Any] | None:
    """An array or a tensor as a plain array on the same memory. None for anything else."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            return np.asarray(value.detach().view(torch.int16).numpy()).view(BFLOAT16)
        return np.asarray(value.detach().numpy())
    return np.asarray(value) if isinstance(value, np.ndarray) else None


def simplify(value: Any) -> Any:
    """What is sent in the place of a value that the encoder does not know."""
    array = as_ndarray(value)
    if array is not None:
        return _simplify_array(value, array)
    if isinstance(value, np.bool_ | np.integer | np.float16 | np.float32):
        return value.item()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fsencode(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(
        f"a {type(value).__name__} cannot be sent: only None, booleans, numbers, strings, arrays, "
        "lists, dicts, channels and topics can"
    )


def _simplify_array(value: Any, array: np.ndarray[Any, Any]) -> Any:
    if array.ndim == 0:
        return value.item()
    if array.ndim > MOST_DIMS:
        raise ValueError(f"an array may have {MOST_DIMS} dimensions, and this has {array.ndim}")
    if array.dtype in TYPES and array.flags.c_contiguous and array.flags.aligned:
        return array
    return array.astype(DTYPES[type_of(array.dtype.newbyteorder("="))], order="C")
