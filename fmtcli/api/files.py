"""Converting files, and looking into them."""

import os
from collections.abc import Iterable, Sequence
from inspect import signature
from typing import Any

from numpy.typing import NDArray

from fmtcli.api.edge import LayoutLike, PathLike, Patterns, ShapeLike, StepsLike, speaks_python, warn
from fmtcli.errors import FmtError, some_of
from fmtcli.files.opening import Access
from fmtcli.folding import fold_names
from fmtcli.jobs import inspect, show
from fmtcli.jobs.convert.batch import Batch
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import make_request
from fmtcli.jobs.convert.rules import RuleTables
from fmtcli.jobs.convert.run import convert
from fmtcli.jobs.inspect import InspectResult
from fmtcli.log import Log
from fmtcli.tensors.option_table import WHEN_READING
from fmtcli.tensors.options import Options
from fmtcli.values.selecting import NameFilter


@speaks_python()
def convert_file(
    input: PathLike,
    output: PathLike | None = None,
    src: LayoutLike | None = None,
    dst: LayoutLike | None = None,
    *,
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    steps: StepsLike | None = None,
    perm: ShapeLike | None = None,
    depthwise: str | None = None,
    cast: object = None,
    holder: object = None,
    cast_all: object = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    tensor: Patterns | None = None,
    exclude: Patterns | None = None,
    drop: Patterns | None = None,
    only: Patterns | None = None,
    rules: PathLike | RuleTables | Sequence[PathLike | RuleTables] | None = None,
    ranks: int | None = None,
    scheme: str | None = None,
    container: str | None = None,
    input_container: str | None = None,
    ignore_record: bool = False,
    no_record: bool = False,
    force: bool = False,
    add_to: bool = False,
    verify: bool = False,
    strict: bool = False,
    dry_run: bool = False,
    no_sync: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
) -> ConvertResult:
    """Convert the tensors in a file, as `fmtcli convert` does. Notes and warnings are in the result.

    >>> import numpy as np
    >>> np.savez("model.npz", weight=np.ones((40, 70), np.float16), bias=np.ones(40, np.float16))
    >>> result = convert_file("model.npz", "packed.safetensors", "ND", "FRACTAL_NZ")
    >>> [(tensor.name, tensor.action, tensor.out_shape) for tensor in result.tensors]
    [('weight', 'converted', (5, 3, 16, 16)), ('bias', 'copied', (40,))]

    `rules` is the path of a TOML file, or a list of dicts with the same keys. A list of these gives several stages.

    >>> rules = [{"match": "weight", "rename": "kernel", "steps": ["o i -> i o"]}]
    >>> convert_file("model.npz", "ported.npz", rules=rules).tensors[0].out_shape
    (70, 40)
    """
    return convert(make_request(**locals()))


@speaks_python(passes_on_to=convert_file)
def convert_files(
    inputs: PathLike | Iterable[PathLike],
    out_dir: PathLike,
    src: LayoutLike | None = None,
    dst: LayoutLike | None = None,
    **keywords: Any,
) -> tuple[ConvertResult, ...]:
    """Convert many files, as `fmtcli convert --out-dir` does. The keywords are those of `convert_file`.

    All files are planned before the first is written. A folder that is not a checkpoint stands for its tensor files.

    >>> import numpy as np
    >>> np.save("a.npy", np.ones((40, 70), np.float16))
    >>> np.save("b.npy", np.ones((16, 16), np.float16))
    >>> [result.output for result in convert_files(["a.npy", "b.npy"], "packed", "ND", "FRACTAL_NZ")]
    ['packed/a.npy', 'packed/b.npy']
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    signature(convert_file).bind("", None, src, dst, **keywords)  # an unknown keyword is a TypeError
    settings = make_request(os.curdir, src=src, dst=dst, **keywords)
    batch = Batch([os.fsdecode(path) for path in given], os.fsdecode(out_dir), settings)
    batch.refuse_if_it_would_stop()
    return tuple(batch.run())


@speaks_python(WHEN_READING)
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
    options = Options.among(locals())
    names, access = NameFilter.of(tensor, exclude), Access(input_container, ignore_record)
    return inspect.inspect(os.fsdecode(input), options, names, access, check_padding, stats, threads)


@speaks_python(WHEN_READING)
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
    options = Options.among(locals())
    names, access, log = NameFilter.of(tensor, None), Access(input_container, ignore_record), Log()
    with show.chosen_tensors(os.fsdecode(path), options, names, access, log) as chosen:
        if len(chosen) > 1:
            matched = some_of(fold_names(each.tensor.name for each in chosen))
            raise FmtError(f"'{tensor}' matches {len(chosen):,} tensors ({matched}); name one of them")
        array = show.whole(chosen[0])
    warn(log.warnings(with_names=False))
    return array
