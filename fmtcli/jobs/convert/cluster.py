"""Runs jobs on a Dask cluster. Workers need this version of fmtcli, and must see the files under the same paths."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from fmtcli import log
from fmtcli.engine.regions import File, sync
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, about, system_errors
from fmtcli.files.container import Member
from fmtcli.jobs.convert.plan import Output, Plan, make_plan
from fmtcli.jobs.convert.ranks import open_ranks
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.write import Writer, member_path
from fmtcli.log import Log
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


def for_worker(request: Request) -> Request:
    """A worker has another working folder, and is not ours to fork."""
    return replace(
        request,
        input=os.path.abspath(request.input),
        output=os.path.abspath(request.output or ""),
        found_in=tuple(map(os.path.abspath, request.found_in)),
        rules=tuple(os.path.abspath(each) if isinstance(each, str) else each for each in request.rules),
        access=replace(request.access, may_fork=False),
    )


_planning = threading.Lock()


@lru_cache(maxsize=1)
def _plan_of(sealed_request: bytes, run: bytes) -> Plan:
    """A worker makes the client's plan again, once for each run. So both write the same bytes."""
    request = pickle.loads(sealed_request)
    with open_ranks(request) as sources:  # a checkpoint opens its shards as they are needed
        return make_plan(request, sources)


def _write_there(sealed_request: bytes, run: bytes, output_number: int, name: str, staged: str, shown: str) -> Log:
    with _planning:
        plan = _plan_of(sealed_request, run)
    output = plan.outputs[output_number]
    member = next(member for member in output.members if member.name == name)
    with system_errors(f"write {shown}"), about(name):
        if os.path.exists(staged):  # the cluster runs a task again if its worker dies
            os.remove(staged)
        file = File.create(staged, shown)
        writer = Writer(plan, stream_threads(plan.request.threads), not plan.request.no_sync)
        written = writer.write_tensors(file, output, member)
        plan.source.check_data()
        if writer.syncs:
            sync(file.descriptor)
    return written.log


def write_on_cluster(writer: Writer, output: Output, members: dict[str, Member]) -> None:
    """Have each member written to the staged path that it is listed under."""
    plan, request = writer.plan, writer.plan.request
    assert request.scheduler
    settled = replace(request, output=request.output or plan.path, container=output.container.name)
    write = partial(_write_there, pickle.dumps(for_worker(settled)), os.urandom(8), plan.outputs.index(output))
    jobs: dict[str, Callable[[], Log]] = {}
    sizes = {}
    for staged, member in members.items():
        label = f"the shard {member.name}"
        jobs[label] = partial(write, member.name, staged, member_path(output.path, member))
        sizes[label] = sum(tensor.nbytes for tensor in member.tensors)
    for label, said in run_on_cluster(request.scheduler, jobs):
        plan.source.log.take(said)
        writer.advance(sizes[label] * (2 if request.verify else 1))
