"""Reading the tensors of a file one at a time."""

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from numpy.typing import NDArray

from fmtcli.api.comparing import Rules
from fmtcli.api.edge import LayoutLike, PathLike, Patterns, ShapeLike, speaks_python, warn
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, counted
from fmtcli.files.container import Source
from fmtcli.files.opening import Access, open_source
from fmtcli.jobs import show
from fmtcli.jobs.ruled import ruled
from fmtcli.log import Log
from fmtcli.tensors.option_table import WHEN_READING
from fmtcli.tensors.options import Options
from fmtcli.values.describing import Described, describe_file, describe_tensors, flat_unless_shaped
from fmtcli.values.padding import check_padding
from fmtcli.values.selecting import NameFilter


@speaks_python(WHEN_READING)
def load_all(
    path: PathLike,
    *,
    rules: Rules | None = None,
    tensor: Patterns | None = None,
    exclude: Patterns | None = None,
    src: LayoutLike | None = None,
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    input_container: str | None = None,
    ignore_record: bool = False,
) -> Mapping[str, NDArray[Any]]:
    """Map the name of each tensor to its values, as `load` gives them. A tensor is read each time that it is asked for.

    >>> import numpy as np
    >>> np.savez("model.npz", w=np.int8([[1, 2, 3], [4, 5, 6]]), bias=np.int8([7, 8]))
    >>> tensors = load_all("model.npz", rules=[{"match": "w", "rename": "kernel", "steps": ["o i -> i o"]}])
    >>> list(tensors), tensors["kernel"].tolist()
    (['kernel', 'bias'], [[1, 4], [2, 5], [3, 6]])

    `rules` are as in `convert_file`, and the other keywords apply to what they make. The file stays open for as long as
    the mapping is kept.
    """
    options, names = Options.among(locals()), NameFilter.of(tensor, exclude)
    with ExitStack() as stack:
        source = stack.enter_context(open_source(os.fsdecode(path), Access(input_container, ignore_record)))
        view, describe = (ruled(source, rules, ignore_record), describe_tensors) if rules else (source, describe_file)
        described = list(describe(view, options, names, ignore_record, flat_unless_shaped))
        used = {name for each in described if not each.fault for name in each.tell(source.log)}
        warn([*source.log.warnings(), *options.ignored(used)])
        return _Tensors(source, described, stack.pop_all())


@speaks_python(WHEN_READING, passes_on_to=load_all)
def _read(source: Source, described: Described) -> NDArray[Any]:
    with source.about(described.listed):
        value = described.value
        if value.dtype.kind != "other":
            value.dtype.require_values("loading it")
        described.reading.packing.require_placement()
        check_padding(value, stream_threads(None), Log())
        array = show.whole(described)
    source.check_data()
    source.check_unchanged()
    return array


def _close(opened: ExitStack) -> None:
    with suppress(FmtError):  # damage was reported when its tensor was read, and nobody can catch an error here
        opened.close()


class _Tensors(Mapping[str, NDArray[Any]]):
    def __init__(self, source: Source, described: list[Described], opened: ExitStack) -> None:
        self._source, self._described = source, {each.listed.name: each for each in described}
        weakref.finalize(self, _close, opened)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return _read(self._source, self._described[name])

    def __contains__(self, name: object) -> bool:
        return name in self._described  # without reading it

    def __iter__(self) -> Iterator[str]:
        return iter(self._described)

    def __len__(self) -> int:
        return len(self._described)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'tensor')} of {self._source.name!r}>"
