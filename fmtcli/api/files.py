"""Converting files."""

import inspect
import os
from collections.abc import Iterable
from typing import Any

from fmtcli.api.arguments import LayoutLike, PathLike, Patterns, ShapeLike, StepsLike
from fmtcli.api.edge import speaks_python
from fmtcli.jobs.convert.batch import Batch
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import make_request
from fmtcli.jobs.convert.rules import RuleTables
from fmtcli.jobs.convert.run import convert


@speaks_python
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
    rules: PathLike | RuleTables | None = None,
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

    `rules` is the path of a TOML file, or a list of dicts with the same keys.

    >>> rules = [{"match": "weight", "rename": "kernel", "steps": ["o i -> i o"]}]
    >>> convert_file("model.npz", "ported.npz", rules=rules).tensors[0].out_shape
    (70, 40)
    """
    request = make_request(
        input,
        output,
        src=src,
        dst=dst,
        groups=groups,
        c0=c0,
        m0=m0,
        origin=origin,
        origin_shape=origin_shape,
        shape=shape,
        dtype=dtype,
        soc=soc,
        steps=steps,
        perm=perm,
        depthwise=depthwise,
        cast=cast,
        cast_all=cast_all,
        holder=holder,
        reshape_type=reshape_type,
        input_size=input_size,
        hidden_size=hidden_size,
        state_size=state_size,
        tensor=tensor,
        exclude=exclude,
        drop=drop,
        only=only,
        rules=rules,
        container=container,
        input_container=input_container,
        ignore_record=ignore_record,
        no_record=no_record,
        force=force,
        add_to=add_to,
        verify=verify,
        strict=strict,
        dry_run=dry_run,
        no_sync=no_sync,
        threads=threads,
        scheduler=scheduler,
    )
    return convert(request)


@speaks_python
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
    inspect.signature(convert_file).bind("", None, src, dst, **keywords)  # an unknown keyword is a TypeError
    settings = make_request(os.curdir, src=src, dst=dst, **keywords)
    return tuple(Batch([os.fsdecode(path) for path in given], os.fsdecode(out_dir), settings).run())
