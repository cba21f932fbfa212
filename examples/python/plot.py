"""Plots the galaxy of examples/simulation while it runs, from the topic that it publishes on.

    make simulation
    build/examples/simulation/host examples/simulation galaxy &
    python examples/python/plot.py galaxy

The simulation never waits for this program, which reads each frame where it lies.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import shstore

CELLS = 256


def density(frame: np.ndarray) -> np.ndarray:
    # Each row is the bytes of struct { float x, y, vx, vy; }.
    x, y, _, _ = frame.view(np.float32).T
    counts, _, _ = np.histogram2d(y, x, CELLS, [(-1, 1), (-1, 1)])
    return np.sqrt(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", help="the name of the topic")
    parser.add_argument("--save", metavar="FILE", help="write one picture, and open no window")
    options = parser.parse_args()

    topic = shstore.open(options.name, timeout=30)
    frame, step = topic.receive(timeout=30)
    figure, axes = plt.subplots()
    picture = axes.imshow(density(frame), cmap="inferno", extent=(-1, 1, -1, 1), origin="lower")
    axes.set_title(f"Step {step}")
    if options.save:
        figure.savefig(options.save)
        print(f"Saved step {step}, with {len(frame)} stars")
        return

    while plt.fignum_exists(figure.number):
        frame, step = topic.latest()
        picture.set_data(density(frame))
        axes.set_title(f"Step {step}")
        plt.pause(0.03)


if __name__ == "__main__":
    main()
