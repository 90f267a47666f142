"""Looking into files."""

import os
from typing import Any

from numpy.typing import NDArray

from fmtcli.api.arguments import LayoutLike, PathLike, Patterns, ShapeLike
from fmtcli.api.edge import speaks_python, warn
from fmtcli.errors import FmtError, some_of
from fmtcli.files.opening import Access
from fmtcli.folding import fold_names
from fmtcli.jobs import inspection, showing
from fmtcli.jobs.inspection import InspectResult
from fmtcli.jobs.names import NameFilter
from fmtcli.jobs.remarks import Log
from fmtcli.tensors.options import Options


@speaks_python
def inspect_file(
    input: PathLike,
    *,
    check_padding: bool = False,
    stats: bool = False,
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
    tensor: Patterns | None = None,
    exclude: Patterns | None = None,
    input_container: str | None = None,
    ignore_record: bool = False,
    threads: int | None = None,
) -> InspectResult:
    """List the tensors in a file, as `fmtcli inspect` does.

    >>> import numpy as np
    >>> np.savez("model.npz", w=np.float32([[0, 2, 4], [6, 8, np.nan]]), bias=np.zeros(2, np.float16))
    >>> [(tensor.name, tensor.dtype, tensor.shape) for tensor in inspect_file("model.npz").tensors]
    [('w', 'float32', (2, 3)), ('bias', 'float16', (2,))]

    Only the headers are read, unless you give `stats` or `check_padding`. `stats` measures the logical elements:

    >>> (w,) = inspect_file("model.npz", tensor="w", stats=True).tensors
    >>> w.min, w.max, w.mean, w.zeros, w.not_finite
    (0.0, 8.0, 4.0, 1, 1)

    With `check_padding`, the result's `padding_is_zero` says whether all padding is zero. Each keyword is an option of
    the command, and `src` is `--from`. Bad input raises `FmtError`.
    """
    options = Options.parse(
        src=src,
        origin=origin,
        origin_shape=origin_shape,
        shape=shape,
        dtype=dtype,
        soc=soc,
        groups=groups,
        c0=c0,
        m0=m0,
        reshape_type=reshape_type,
        input_size=input_size,
        hidden_size=hidden_size,
        state_size=state_size,
    )
    names, access = NameFilter.of(tensor, exclude), Access(input_container, ignore_record)
    return inspection.inspect(os.fsdecode(input), options, names, access, check_padding, stats, threads)


@speaks_python
def load(
    path: PathLike,
    tensor: str | None = None,
    *,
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
) -> NDArray[Any]:
    """Read one tensor into a new array, in logical order and without padding, whatever its layout.

    >>> import numpy as np
    >>> from fmtcli import convert_file
    >>> np.savez("model.npz", w=np.int8([[1, 2, 3], [4, 5, 6]]), bias=np.int8([7, 8]))
    >>> _ = convert_file("model.npz", "packed.npz", src="ND", dst="NZ", tensor="w")
    >>> load("packed.npz", "w").tolist()
    [[1, 2, 3], [4, 5, 6]]

    `tensor` is needed only if the file holds many tensors. The axes are in the order of the tensor's origin. For a file
    that has no record, the keywords say what it holds, as in `inspect_file`:

    >>> np.load("packed.npz")["w"].tofile("w.bin")
    >>> load("w.bin", dtype="int8", src="NZ", origin_shape=(2, 3)).tolist()
    [[1, 2, 3], [4, 5, 6]]
    """
    options = Options.parse(
        src=src,
        origin=origin,
        origin_shape=origin_shape,
        shape=shape,
        dtype=dtype,
        soc=soc,
        groups=groups,
        c0=c0,
        m0=m0,
        reshape_type=reshape_type,
        input_size=input_size,
        hidden_size=hidden_size,
        state_size=state_size,
    )
    names, access, log = NameFilter.of(tensor, None), Access(input_container, ignore_record), Log()
    with showing.chosen_tensors(os.fsdecode(path), options, names, access, log) as chosen:
        if len(chosen) > 1:
            matched = some_of(fold_names(each.tensor.name for each in chosen))
            raise FmtError(f"'{tensor}' matches {len(chosen):,} tensors ({matched}); name one of them")
        array = showing.whole(chosen[0])
    warn(log.warnings.lines(with_names=False))
    return array
