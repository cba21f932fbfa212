"""Runs each line of its input as Python, with torch loaded, and prints the value of the line."""

import os
import sys

import torch

storages = {}


def receive(key, dtype, manager, name, nbytes):
    storage = torch.UntypedStorage._new_shared_filename_cpu(manager.encode(), name.encode(), nbytes)
    storages[key] = torch.empty(0, dtype=dtype).set_(storage)


def send(key, tensor):
    storages[key] = tensor
    manager, name, nbytes = tensor.untyped_storage()._share_filename_cpu_()
    return f"{manager.decode()} {name.decode()} {nbytes}"


def serve():
    """Loading torch takes seconds, so each spec talks to a fork of one process."""
    print(os.getpid(), flush=True)
    while (line := sys.stdin.buffer.raw.readline()).strip():
        try:
            answer = eval(line)
        except Exception as error:
            answer = f"ERROR: {error!r}"
        print(answer, flush=True)
    storages.clear()
    os._exit(0)


print("loaded", flush=True)
while sys.stdin.buffer.raw.readline():
    if os.fork() == 0:
        serve()
    os.wait()
    print("ended", flush=True)
