"""Times contenders in turn, so that a busy moment on the machine hits them all."""

import statistics
import time


def in_turn(contenders, rounds, between=lambda: None):
    """The median seconds of each named function, after one round that is not counted."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            between()
            start = time.perf_counter()
            result = function()
            times[name].append(time.perf_counter() - start)
            del result  # freeing it is not part of the work
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def markdown(heading, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *rows))
