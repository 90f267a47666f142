"""Converts shards or files on a Dask cluster. Workers need fmtcli, and must see the files under the same paths."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import TypeVar

from fmtcli.engine.regions import File
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.container import Written
from fmtcli.files.formats.sharded import Checkpoint
from fmtcli.files.opening import Access, open_source
from fmtcli.files.table import SAFETENSORS
from fmtcli.jobs.convert.plan import Item, Plan
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.verify import write_checked
from fmtcli.jobs.convert.writing import Advance, Writer

_Result = TypeVar("_Result")
_PATIENCE_SECONDS = 15  # for the scheduler to answer
_WORKER_PATIENCE_SECONDS = 600  # for its first worker, which a batch system may have to start


def run_on_cluster(scheduler: str, jobs: dict[str, Callable[[], _Result]]) -> Iterator[tuple[str, _Result]]:
    """Each job's name and result, as it finishes. The first failure ends them all."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise FmtError("--scheduler needs Dask; install it with `pip install 'fmtcli[cluster]'`") from None

    subject = "cannot use the Dask scheduler"
    try:
        with Client(scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_WORKER_PATIENCE_SECONDS)
            names = {client.submit(job, pure=False): name for name, job in jobs.items()}
            for future in as_completed(names, loop=client.loop):
                subject = f"{names[future]} failed on the cluster"
                yield names[future], future.result()
    except FmtError:
        raise
    except Exception as error:  # whatever a worker or the network raised
        raise FmtError(f"{subject} at {scheduler}: {error}") from None


def _write_shard(request: Request, path_of: dict[str, str], staged: str, name: str, items: list[Item]) -> Written:
    """Runs on a worker. `path_of` gives the shard of each tensor that is read; the first lends its metadata."""
    with ExitStack() as stack, system_errors(f"write {name}"):
        opened = {path: stack.enter_context(open_source(path, Access())) for path in dict.fromkeys(path_of.values())}
        first = next(iter(opened.values()))
        source = copy(first)
        source.held_region = lambda tensor: opened[path_of[tensor.name]].held_region(tensor)
        if len(opened) > 1:
            source.peek = None
        if os.path.exists(staged):  # the cluster runs a task again if its worker dies
            os.remove(staged)
        file = File.create(staged, name)
        writer = Writer(source, None, stream_threads(request.threads), not request.no_sync)
        written = write_checked(writer, file, SAFETENSORS, items, first, request.verify)
        if writer.syncs:
            os.fsync(file.descriptor)
        return written


def write_shards(plan: Plan, items: dict[str, list[Item]], paths: dict[str, str], advance: Advance) -> list[Written]:
    """Have each shard written to its staged path."""
    request, source = plan.request, plan.source
    assert isinstance(source, Checkpoint) and request.scheduler
    jobs: dict[str, Callable[[], Written]] = {}
    sizes = {}
    for shard, held in items.items():
        read = (name for item in held for name in item.output.made_from)
        path_of = {name: os.path.abspath(os.path.join(source.folder, source.shard_of[name])) for name in read}
        job, name = f"the shard {shard}", os.path.join(plan.output, shard)
        jobs[job] = partial(_write_shard, request, path_of, paths[shard], name, held)  # Dask would rebuild bare tuples
        sizes[job] = sum(item.output.nbytes for item in held)
    files = []
    for job, written in run_on_cluster(request.scheduler, jobs):
        files.append(written)
        advance(sizes[job] * (2 if request.verify else 1))
    return files
