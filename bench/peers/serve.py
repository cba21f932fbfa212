"""The child's side of the protocol in peer.lua, for peers written in Python.

A work is a function of the words after its name that returns its configurations. Each of those
makes a context manager, which checks one result and gives the function that does one piece of work.
"""

import contextlib
import math
import sys
import time


def run(step, times):
    started = time.perf_counter()
    for _ in range(int(times)):
        step()
    return time.perf_counter() - started


def p99(step, seconds):
    times: list[float] = []
    deadline = time.perf_counter() + float(seconds)
    while not times or time.perf_counter() < deadline:
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]


def forever(version, works):
    jobs = {}

    def answer(verb, work, configuration=None, amount=None):
        name, *words = work.split()
        if verb == "list":
            return "\t".join(works[name](*words))
        if verb == "open":
            stack = contextlib.ExitStack()
            step = stack.enter_context(works[name](*words)[configuration]())
            jobs[work, configuration] = step, stack
            return "ok"
        if verb == "close":
            jobs.pop((work, configuration))[1].close()
            return "ok"
        return {"run": run, "p99": p99}[verb](jobs[work, configuration][0], amount)

    print(version, flush=True)
    for line in sys.stdin:
        print(answer(*line.rstrip("\n").split("\t")), flush=True)
