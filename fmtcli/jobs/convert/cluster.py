"""Runs jobs on a Dask cluster. Workers need this version of fmtcli, and must see the files under the same paths."""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from copy import copy
from functools import partial
from typing import Any, TypeVar

from fmtcli import log
from fmtcli.engine.regions import File, sync
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.container import Written
from fmtcli.files.formats.checkpoint import Checkpoint
from fmtcli.files.opening import Access, open_source
from fmtcli.files.table import SAFETENSORS
from fmtcli.jobs.convert.plan import Item, Plan
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.verify import write_checked
from fmtcli.jobs.convert.write import Advance, Writer
from fmtcli.text import flag
from fmtcli.version import __version__

_Result = TypeVar("_Result")
_PATIENCE_SECONDS = 15  # for the scheduler to answer
_POLL_SECONDS = 2
_SILENT_SECONDS = 6  # without workers, before a warning; Dask restarts a worker in less
_FIRST_WORKER_SECONDS = 600  # a batch system may have to start it
_NEXT_WORKER_SECONDS = 120  # once all workers have gone


def _sealed(job: Callable[[], object]) -> Callable[[], object]:
    """The job as a function that names nothing of fmtcli, since the scheduler unpickles it and need not have fmtcli."""
    version, payload = __version__, pickle.dumps(job)

    def fmtcli_job() -> object:
        try:
            found = __import__("fmtcli").__version__
        except ImportError:
            raise RuntimeError(f"its worker has no fmtcli; install version {version} there") from None
        if found != version:
            raise RuntimeError(f"its worker has fmtcli {found}; install version {version} there")
        return pickle.loads(payload)()

    return fmtcli_job


def _finished(client: Any, futures: set[Any], scheduler: str) -> Iterator[Any]:
    """Each future as it ends. Left alone, Dask would wait for workers for ever, and in silence."""
    from distributed import TimeoutError as NoneEnded
    from distributed import wait

    patience, last_seen, has_warned = _FIRST_WORKER_SECONDS, time.monotonic(), False
    while futures:
        with suppress(NoneEnded):
            wait(futures, _POLL_SECONDS, return_when="FIRST_COMPLETED")
        done = {future for future in futures if future.done()}
        futures = futures - done
        yield from done
        if done or client.nthreads():
            patience, last_seen, has_warned = _NEXT_WORKER_SECONDS, time.monotonic(), False
        elif (alone := time.monotonic() - last_seen) > patience:
            raise FmtError(f"the Dask cluster at {scheduler} has had no worker for {patience} s; start a worker")
        elif alone > _SILENT_SECONDS and not has_warned:
            log.warn_now(f"the Dask cluster at {scheduler} has no worker; waiting up to {patience} s for one")
            has_warned = True


def run_on_cluster(scheduler: str, jobs: dict[str, Callable[[], _Result]]) -> Iterator[tuple[str, _Result]]:
    """Each job's label and result, as it ends. Jobs must be picklable. The first failure ends them all."""
    try:
        from distributed import Client
    except ImportError:
        raise FmtError(f"{flag('scheduler')} needs Dask; install it with `pip install 'fmtcli[cluster]'`") from None

    subject = unusable = "cannot use the Dask scheduler"
    try:
        with Client(scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False) as client, client.as_current():
            labels = {client.submit(_sealed(job), pure=False): label for label, job in jobs.items()}
            for future in _finished(client, set(labels), scheduler):
                subject = f"{labels[future]} failed on the cluster"
                yield labels[future], future.result()
                subject = unusable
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
            sync(file.descriptor)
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
