"""Opens any input."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from fmtcli.engine.regions import File
from fmtcli.errors import about, system_errors
from fmtcli.files import naming
from fmtcli.files.container import Container, Source, stamp
from fmtcli.files.sidecar import Sidecar
from fmtcli.files.sniff import sniff

READABLE = (*naming.WRITABLE, "dump")
_WITH_SIDECARS = ("npy", "raw", "npz")
_PIPE_PIECE_BYTES = 1024 * 1024


def container_module(name: str) -> Container:
    """Imported on demand, so that a job pays only for the containers that it uses."""
    return cast(Container, importlib.import_module(f"fmtcli.files.formats.{name}"))


def _spooled(path: str) -> File:
    name = "stdin" if path == naming.STANDARD_STREAM else path
    spool = File.spool()
    with system_errors(f"read {name}"), ExitStack() as stack:
        stream = sys.stdin.buffer if path == naming.STANDARD_STREAM else stack.enter_context(open(path, "rb"))
        size = 0
        while piece := stream.read(_PIPE_PIECE_BYTES):
            spool.write(piece, size)
            size += len(piece)
    spool.name = name
    return spool


def _open_file(path: str, container: str | None, ignore_record: bool) -> Source:
    is_stream = naming.is_stream(path)
    file = _spooled(path) if is_stream else File.open(path)
    stamps = {} if is_stream else {path: stamp(os.fstat(file.descriptor))}
    with about(file.name):
        sidecar = None if is_stream else Sidecar.beside(file, path)
        # Raw data can begin like any container, so a sidecar that matches it settles the matter.
        found = container or ("raw" if sidecar and sidecar.container == "raw" else sniff(file))
        source = container_module(found).read(file)
    source.stamps = stamps
    if sidecar and found in _WITH_SIDECARS and not (ignore_record and found in naming.HOLD_ONE_TENSOR):
        source.tensors = sidecar.attach(source.tensors, named_after_file=found in naming.HOLD_ONE_TENSOR)
    if not container and naming.by_extension(path) not in (None, found):
        source.notes.append(f"{path} is read as {found}, which its content shows it to be")
    return source


@contextmanager
def open_source(path: str, container: str | None = None, ignore_record: bool = False) -> Iterator[Source]:
    """`-` is stdin. The container is told by content, unless it is given."""
    container = container and naming.parse_container(container, READABLE)
    if container == "sharded" or os.path.isdir(path) or path.endswith(".index.json"):
        from fmtcli.files.formats import sharded

        with about(path):
            source: Source = sharded.read(path)
    else:
        source = _open_file(path, container, ignore_record)
    try:
        yield source
    finally:
        source.close()
