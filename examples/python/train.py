"""Trains a small PyTorch model on Fashion-MNIST from a Lua loader.

    python examples/python/train.py checkpoint.pt

Stop it at any moment and run it again: it goes on from its last checkpoint, and ends with the same
weights as a run that was never stopped.
"""

import argparse
import os
from pathlib import Path

import shstore
import torch

SCRIPT = Path(__file__).with_name("fashion.lua")
FOLDER = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
STEPS_PER_CHECKPOINT = 100


def save(path: Path, parts: dict) -> None:
    # Renaming keeps the last checkpoint whole if this one is cut short.
    draft = path.with_name(path.name + ".draft")
    torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
    draft.replace(path)


def train(model: torch.nn.Module, loader: shstore.Loader, checkpoint: Path, epochs: int) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    parts: dict = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
        print("Resuming at epoch {epoch}, batch {batch}".format(**loader.state_dict()))

    for epoch in range(loader.state_dict()["epoch"], epochs + 1):
        for step, batch in enumerate(loader, loader.state_dict()["batch"]):
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % STEPS_PER_CHECKPOINT == 0 or step == len(loader):
                save(checkpoint, parts)
                print(f"epoch {epoch}, batch {step}: loss {loss.item():.3f}", flush=True)


@torch.no_grad()
def accuracy(model: torch.nn.Module, loader: shstore.Loader) -> float:
    hits = [model(batch["image"]).argmax(1) == batch["label"] for batch in loader]
    return torch.cat(hits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(28 * 28, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    )
    with shstore.Loader(SCRIPT, FOLDER, "train", tensors="torch") as loader:
        train(model, loader, options.checkpoint, options.epochs)
    with shstore.Loader(SCRIPT, FOLDER, "t10k", tensors="torch") as loader:
        print(f"Test accuracy: {accuracy(model, loader):.2%}")


if __name__ == "__main__":
    main()
