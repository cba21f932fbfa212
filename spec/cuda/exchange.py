"""PyTorch's side of an exchange of device memory: it lends one buffer, then doubles another."""

import torch

ours = torch.tensor([1, 2, 3, 4], dtype=torch.float32, device="cuda")
torch.cuda.synchronize()
device, handle, nbytes, offset = ours.untyped_storage()._share_cuda_()[:4]
print(device, handle.hex(), nbytes, offset, flush=True)

device, handle, nbytes, offset = input().split()
# There is no counter of PyTorch's to lower, and no event to wait for.
storage = torch.UntypedStorage._new_shared_cuda(
    int(device),
    bytes.fromhex(handle),
    int(nbytes),
    int(offset),
    b"/shstore-no-counter",
    0,
    b"",
    False,
)
theirs = torch.empty(0, dtype=torch.float32, device=storage.device).set_(storage)
print(ours.tolist(), theirs.tolist())
theirs.mul_(2)
torch.cuda.synchronize()
