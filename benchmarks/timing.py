"""Times contenders in turn, so that a busy moment on the machine hits them all."""

import math
import time


def timed(function):
    """The seconds that a call takes, and its result: freeing that is not part of the work."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def in_turn(contenders, rounds, between=lambda: None):
    """The least seconds of each named function. Whatever else the machine does can only add to a time."""
    times = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, function in contenders.items():
            between()
            times[name] = min(times[name], timed(function)[0])
    return times


def markdown(heading, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *rows))
