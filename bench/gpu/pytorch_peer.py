"""PyTorch's cases for cuda.lua. It answers each line "WORK TIMES BYTES" with the seconds taken."""

import sys
import time

import torch


def timed(work, items):
    started = time.perf_counter()
    for item in items:
        work(item)
    return time.perf_counter() - started


def on_device(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def open_shares(connection):
    torch.cuda.init()
    while (shares := connection.recv()) is not None:
        connection.send(timed(lambda share: torch.UntypedStorage._new_shared_cuda(*share), shares))


def upload(times, host):
    device = on_device(host.numel())

    def copy(_):
        device.copy_(host)
        torch.cuda.synchronize()

    return timed(copy, range(times))


def measure(work, times, nbytes, importer):
    if work == "allocate":
        return timed(lambda _: torch.UntypedStorage(nbytes, device="cuda"), range(times))
    if work in ("pageable", "pinned"):
        host = torch.ones(nbytes, dtype=torch.uint8)
        return upload(times, host.pin_memory() if work == "pinned" else host)
    storage, shares = on_device(nbytes).untyped_storage(), []
    sharing = timed(lambda _: shares.append(storage._share_cuda_()), range(times))
    # Every share is opened, since PyTorch keeps the memory until it has been.
    importer.send(shares)
    opening = importer.recv()
    return sharing if work == "share" else opening


def main():
    context = torch.multiprocessing.get_context("spawn")
    importer, its_end = context.Pipe()
    process = context.Process(target=open_shares, args=(its_end,))
    process.start()
    for line in sys.stdin:
        work, times, nbytes = line.split()
        print(measure(work, int(times), int(nbytes), importer), flush=True)
    importer.send(None)
    process.join()


if __name__ == "__main__":
    main()
