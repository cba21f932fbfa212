"""PyTorch's element types. The C half imports this when tensors are first asked for."""

import torch

from ._types import NAMES

TYPES = {getattr(torch, name): number for number, name in enumerate(NAMES) if hasattr(torch, name)}
