"""Opens any input. Its content tells its container."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about, system_errors
from fmtcli.files import paths, table
from fmtcli.files.container import Container, Source, refuse_lfs_pointer, stamp
from fmtcli.files.foreign import refuse_foreign
from fmtcli.files.paths import is_index
from fmtcli.files.sidecar import Sidecar
from fmtcli.files.table import CONTAINERS, RAW, SHARDED, by_extension
from fmtcli.immutable import immutable
from fmtcli.text import flag


def sniff(file: File) -> Container:
    refuse_lfs_pointer(file)
    for container in CONTAINERS:
        if container.reader.recognises(file):
            return container
    by_name = by_extension(file.name)
    if not file.size and by_name != RAW:
        raise FmtError("the file is empty")
    refuse_foreign(file)
    if by_name and by_name.is_headerless:
        return by_name
    if by_name and by_name.has_signature:
        raise FmtError(
            f"it does not begin as {by_name.name} files do; if it is raw data, give {flag('input_container', 'raw')}"
        )
    return by_name or RAW


_PIPE_PIECE_BYTES = 1024 * 1024


@immutable()
class Access:
    """How a job opens its inputs."""

    container: str | None = None  # as the user gave it; else the content tells
    ignore_record: bool = False
    may_fork: bool = False  # only the command line may: a library does not fork its host


def _spooled(path: str) -> File:
    name = "stdin" if path == paths.STANDARD_STREAM else path
    spool = File.spool()
    with system_errors(f"read {name}"), ExitStack() as stack:
        stream = sys.stdin.buffer if path == paths.STANDARD_STREAM else stack.enter_context(open(path, "rb"))
        size = 0
        while piece := stream.read(_PIPE_PIECE_BYTES):
            spool.write(piece, size)
            size += len(piece)
    spool.name = name
    return spool


def _open_file(path: str, given: Container | None, access: Access) -> Source:
    is_stream = paths.is_stream(path)
    file = _spooled(path) if is_stream else File.open(path)
    stamps = {} if is_stream else {path: stamp(os.fstat(file.descriptor))}
    with about(file.name):
        sidecar = None if is_stream else Sidecar.beside(file, path)
        # Raw data can begin like any container, so a sidecar that matches it settles the matter.
        container = given or (RAW if sidecar and sidecar.container == RAW.name else sniff(file))
        if container.trial_read and access.may_fork:
            container.trial_read(file)
        source = container.read(file)
    source.stamps = stamps | source.stamps
    if sidecar and container.has_sidecar and not (access.ignore_record and container.holds_one_tensor):
        source.tensors = sidecar.attach(source.tensors, named_after_file=container.holds_one_tensor)
    is_misnamed = table.by_extension(path) and not path.lower().endswith(container.extensions)
    if is_misnamed and not given:
        source.log.note(f"{path} is read as {container.name} because of its content, and not by its extension")
    return source


def _open_folder(path: str) -> Source:
    assert SHARDED.folder
    with about(path):
        source = SHARDED.folder.read(path)
    source.container = SHARDED
    return source


@contextmanager
def open_source(path: str, access: Access) -> Iterator[Source]:
    """`-` is stdin."""
    if sys.platform == "win32" or not hasattr(os, "pread"):
        raise FmtError("fmtcli cannot work on files on Windows; use WSL. `shape`, `locate` and `layouts` do work here")
    given = table.parse_container(access.container, CONTAINERS) if access.container else None
    is_folder = (given and given.is_folder) or os.path.isdir(path) or is_index(path)
    source = _open_folder(path) if is_folder else _open_file(path, given, access)
    try:
        yield source
        source.check_data()
    finally:
        source.close()
