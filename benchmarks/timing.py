"""Times contenders in turn, so that a busy moment on the machine hits them all."""

import statistics
import time


def timed(function):
    """The seconds that a call takes, and its result: freeing that is not part of the work."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def in_turn(contenders, rounds, between=lambda: None):
    """The median seconds of each named function, after one round that is not counted."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            between()
            times[name].append(timed(function)[0])
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def markdown(heading, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *rows))
