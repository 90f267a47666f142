"""Converts shards on a Dask cluster. Workers need fmtcli, and must see the files under the same paths."""

import os
from functools import partial

from fmtcli.engine.regions import File
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.formats.sharded import Checkpoint
from fmtcli.files.opening import open_source
from fmtcli.jobs.convert.plan import Item, Plan, Request
from fmtcli.jobs.convert.verify import write_checked
from fmtcli.jobs.convert.writing import Advance, Writer

_PATIENCE_SECONDS = 15  # for the scheduler to answer
_WORKER_PATIENCE_SECONDS = 600  # for its first worker, which a batch system may have to start


def _write_shard(request: Request, path: str, staged: str, name: str, items: list[Item]) -> list[str]:
    """Runs on a worker."""
    with open_source(path, "safetensors") as source, system_errors(f"write {name}"):
        if os.path.exists(staged):  # the cluster runs a task again if its worker dies
            os.remove(staged)
        file, writer = File.create(staged, name), Writer(source, stream_threads(request.threads), not request.no_sync)
        notes = write_checked(writer, file, "safetensors", items, source, request.verify).notes
        if writer.syncs:
            os.fsync(file.descriptor)
        return notes


def write_shards(plan: Plan, items: dict[str, list[Item]], paths: dict[str, str], advance: Advance) -> list[str]:
    """Have each shard written to its staged path, and return the workers' notes. The first failure ends the job."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise FmtError("--scheduler needs Dask; install it with `pip install 'fmtcli[cluster]'`") from None

    request, source = plan.request, plan.source
    assert isinstance(source, Checkpoint)
    notes: list[str] = []
    subject = "cannot use the Dask scheduler"
    try:
        with Client(request.scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_WORKER_PATIENCE_SECONDS)
            shards = {}
            for shard, held in items.items():
                path, name = os.path.abspath(os.path.join(source.folder, shard)), os.path.join(plan.output, shard)
                job = partial(_write_shard, request, path, paths[shard], name, held)  # Dask would rebuild bare tuples
                shards[client.submit(job, pure=False)] = shard
            for future in as_completed(shards, loop=client.loop):
                subject = f"the shard {shards[future]} failed on the cluster"
                notes += future.result()
                advance(sum(item.after.nbytes for item in items[shards[future]]) * (2 if request.verify else 1))
    except FmtError:
        raise
    except Exception as error:  # whatever a worker or the network raised
        raise FmtError(f"{subject} at {request.scheduler}: {error}") from None
    return notes
