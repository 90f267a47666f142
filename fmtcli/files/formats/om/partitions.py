"""The frame of an offline model: a header, then for each model a table and its partitions."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import check_size
from fmtcli.files.protobuf import Span
from fmtcli.limits import MAX_OM_PARTITIONS

# The version, the short length, the flag for encryption, the type, the number of models and the long length.
_HEADER = struct.Struct("<8xI64xIBxB73xI24xQ64x")
_VERSION_1, _VERSION_2 = 0x10000000, 0x20000000
_OTHER_TYPES = {1: "standard", 2: "tiny", 3: "flow", 4: "lite", 5: "bundle"}
# A table's count, and each entry's type and size. The offsets between them are ignored, as the vendor does.
_NARROW = struct.Struct("<I"), struct.Struct("<I4xI")
_WIDE = struct.Struct("<I4x"), struct.Struct("<I12xQ")
_GRAPHS, _WEIGHTS = 0, 1


class Partitions(NamedTuple):
    """Those of one model that fmtcli reads."""

    graphs: Span
    weights: Span


def _damaged(how: str) -> FmtError:
    return FmtError(f"its partition table is damaged: {how}")


def _unpack(file: File, at: int, form: struct.Struct, count: int = 1) -> Iterator[tuple[int, ...]]:
    if at + count * form.size > file.size:
        raise _damaged("the table goes past the end of the file")
    return form.iter_unpack(file.read(at, count * form.size))


def _read_header(file: File) -> tuple[int, bool]:
    """The number of models, and whether their tables are wide."""
    check_size(min(file.size, _HEADER.size), _HEADER.size)
    version, short_length, is_encrypted, kind, count, long_length = _HEADER.unpack(file.read(0, _HEADER.size))
    if is_encrypted:
        raise FmtError("this offline model is encrypted; compile it again without encryption")
    if kind:
        name = _OTHER_TYPES.get(kind, kind)
        raise FmtError(f"this offline model has the type '{name}', but fmtcli reads only the ordinary type")
    if version not in (_VERSION_1, _VERSION_2):
        raise FmtError(
            f"this offline model has the version {version:#x}; fmtcli reads {_VERSION_1:#x} and {_VERSION_2:#x}"
        )
    check_size(file.size, _HEADER.size + (long_length or short_length))
    model_count = max(count, 1) if version == _VERSION_2 else 1  # in version 1, the count's bytes are text
    return model_count, long_length != 0


def partitions_of(file: File) -> list[Partitions]:
    """One for each model. A file for dynamic shapes holds several."""
    model_count, is_wide = _read_header(file)
    start, entry = _WIDE if is_wide else _NARROW
    models: list[Partitions] = []
    at, total = _HEADER.size, 0
    while len(models) < model_count:
        ((count,),) = _unpack(file, at, start)
        total += count
        if total > MAX_OM_PARTITIONS:
            raise FmtError(f"its partitions are past the limit of {MAX_OM_PARTITIONS:,}")
        entries = _unpack(file, at + start.size, entry, count)
        at += start.size + count * entry.size
        spans: dict[int, Span] = {}
        for kind, size in entries:
            if kind in spans and kind in (_GRAPHS, _WEIGHTS):
                raise _damaged(f"the table has two partitions of type {kind}")
            spans[kind] = Span(at, at + size)
            at += size
        if _GRAPHS not in spans:
            raise _damaged("the table lists no graph")
        models.append(Partitions(spans[_GRAPHS], spans.get(_WEIGHTS, Span(0, 0))))
    if at != file.size:
        raise _damaged(f"the partitions end at byte {at:,}, but the file has {file.size:,} bytes")
    return models
