"""Converts shards on a Dask cluster. Workers need fmtcli, and must see the files under the same paths."""

import os
from functools import partial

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

_PATIENCE_SECONDS = 15  # for the scheduler to answer
_WORKER_PATIENCE_SECONDS = 600  # for its first worker, which a batch system may have to start


def _write_shard(request: Request, path: str, staged: str, name: str, items: list[Item]) -> Written:
    """Runs on a worker."""
    with open_source(path, Access()) as source, system_errors(f"write {name}"):
        if os.path.exists(staged):  # the cluster runs a task again if its worker dies
            os.remove(staged)
        file = File.create(staged, name)
        writer = Writer(source, None, stream_threads(request.threads), not request.no_sync)
        written = write_checked(writer, file, SAFETENSORS, items, source, request.verify)
        if writer.syncs:
            os.fsync(file.descriptor)
        return written


def write_shards(plan: Plan, items: dict[str, list[Item]], paths: dict[str, str], advance: Advance) -> list[Written]:
    """Have each shard written to its staged path. The first failure ends the job."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise FmtError("--scheduler needs Dask; install it with `pip install 'fmtcli[cluster]'`") from None

    request, source = plan.request, plan.source
    assert isinstance(source, Checkpoint)
    files: list[Written] = []
    subject = "cannot use the Dask scheduler"
    try:
        with Client(request.scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_WORKER_PATIENCE_SECONDS)
            shards = {}
            for shard, held in items.items():
                read_from = source.shard_of[held[0].output.made_from[0]]
                path, name = os.path.abspath(os.path.join(source.folder, read_from)), os.path.join(plan.output, shard)
                job = partial(_write_shard, request, path, paths[shard], name, held)  # Dask would rebuild bare tuples
                shards[client.submit(job, pure=False)] = shard
            for future in as_completed(shards, loop=client.loop):
                subject = f"the shard {shards[future]} failed on the cluster"
                files.append(future.result())
                advance(sum(item.output.nbytes for item in items[shards[future]]) * (2 if request.verify else 1))
    except FmtError:
        raise
    except Exception as error:  # whatever a worker or the network raised
        raise FmtError(f"{subject} at {request.scheduler}: {error}") from None
    return files
