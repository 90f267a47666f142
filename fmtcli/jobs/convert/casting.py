"""--cast-all, and the floats that a plain --cast leaves behind."""

from collections.abc import Iterator, Sequence

from fmtcli.dtypes import DType
from fmtcli.errors import counted, some_of
from fmtcli.jobs.convert.plan import Item
from fmtcli.tensors.steps import Cast
from fmtcli.text import flag


def cast_for_all(dtype: DType, cast_all: Cast | None) -> Cast | None:
    """The cast that --cast-all asks for a tensor of this type, if any."""
    return cast_all if cast_all and dtype.kind == "float" and dtype != cast_all.dtype else None


def cast_warnings(items: Sequence[Item], cast: Cast | None, cast_all: Cast | None) -> Iterator[str]:
    if cast_all:
        if nameless := [item.output.name for item in items if item.output.dtype.kind == "opaque"]:
            yield f"{some_of(nameless, 3)}: its type has no name, so {flag('cast_all')} leaves it; give {flag('dtype')}"
        elif not any(item.output.dtype == cast_all.dtype for item in items):
            yield f"{flag('cast_all')} is ignored: there is no float tensor without a cast of its own"
    elif cast and cast.dtype.kind == "float":
        old = {item.stored_dtype for item in items if item.casts and item.stored_dtype.kind == "float"}
        if left := [item.output for item in items if item.output.dtype in old - {cast.dtype} and not item.casts]:
            yield (
                f"{flag('cast')} leaves {counted(len(left), 'tensor')} in {left[0].dtype.name} "
                f"({some_of([tensor.name for tensor in left], 3)}); {flag('cast_all')} casts every float tensor"
            )
