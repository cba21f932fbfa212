"""Reads a batch that pytorch_batch.lua exported, and centres it in place."""

import sys

import torch

manager, name, nbytes, dtype, *shape = sys.argv[1:]

storage = torch.UntypedStorage._new_shared_filename_cpu(
    manager.encode(), name.encode(), int(nbytes)
)
batch = torch.empty(0, dtype=getattr(torch, dtype)).set_(storage).view([int(n) for n in shape])

print(
    f"Python has a {batch.dtype} tensor of shape {tuple(batch.shape)}, with mean {batch.mean():g}"
)
batch -= batch.mean()
