"""Runs tasks on a few threads. NumPy's copies and the system's reads and writes release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator

from fmtcli import interrupts
from fmtcli.engine.kernel import release_buffers
from fmtcli.limits import MAX_THREADS
from fmtcli.text import whole_number

Task = Callable[[], object]


def thread_count(wanted: int | None) -> int:
    """What the user asked for, or else the cores that this process may use."""
    if wanted is not None:
        return whole_number("threads", wanted, most=MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_tasks(tasks: Iterable[Task], threads: int) -> None:
    """Draw tasks one at a time, so that they need not all exist at once. The first failure stops the rest."""
    waiting = iter(tasks)
    drawing = threading.Lock()
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures:
                interrupts.check()
                with drawing:
                    task = next(waiting, None)
                if task is None:
                    break
                task()
        except BaseException as failure:
            failures.append(failure)
        finally:
            release_buffers()

    helpers = [threading.Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def to_completion(tasks: Iterable[Task]) -> Iterator[Task]:
    """The same tasks, but it ends only when all are done, so that tasks drawn later can use their results."""
    drawn = []
    for task in tasks:
        drawn.append(once := _Once(task))
        yield once
    for once in drawn:
        once()  # this waits for the thread that has it, or runs it if that thread was stopped first


class _Once:
    def __init__(self, task: Task) -> None:
        self._task: Task | None = task
        self._lock = threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            if self._task:
                self._task()
                self._task = None
