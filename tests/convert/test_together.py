"""Joining, splitting, steps, casts, holders, layouts and containers in one job, against NumPy and the naive oracle."""

import random

import h5py
import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same, windows_of

import fmtcli
from fmtcli.engine import stream

BITS = {"uint2": 2, "uint4": 4, "uint8": 8, "uint16": 16, "float32": 32}
LAYOUTS = ("ND", "FRACTAL_NZ", "FRACTAL_ZZ", "nZ", "zZ", "COL32")
HOLDERS = ("uint8", "int8", "int32")
EXTENSIONS = ("npz", "h5", "safetensors")


def save(path, tensors, draw):
    if path.endswith("safetensors"):
        save_file(tensors, path)
        return
    order = draw.choice("<>")
    tensors = {name: each.astype(each.dtype.newbyteorder(order), draw.choice("CF")) for name, each in tensors.items()}
    if path.endswith("npz"):
        np.savez(path, **tensors)
        return
    with h5py.File(path, "w") as file:
        for name, each in tensors.items():
            file.create_dataset(name, data=each, chunks=draw.choice([None, True]))


def load(path):
    if path.endswith("h5"):
        with h5py.File(path) as file:
            return {name: file[name][...] for name in file}
    return load_file(path) if path.endswith("safetensors") else dict(np.load(path))


def some_step(shape, draw):
    """Its text, and the same in NumPy."""
    rows, columns = shape[-2:]
    order = draw.sample(range(columns), draw.randint(1, columns))
    start, stride = draw.randrange(rows), draw.choice([1, 2, -1, -3])
    choices = [
        ("... a b -> ... b a", lambda x: x.swapaxes(-1, -2)),
        ("[..., ::-1]", lambda x: x[..., ::-1]),
        (f"[..., {start}::{stride}, :]", lambda x: x[..., start::stride, :]),
        (f"[..., {order}]", lambda x: x[..., order]),
    ]
    if columns % 2 == 0:
        choices.append(("... (b two) -> ... (two b), two=2", lambda x: np.concatenate([x[..., ::2], x[..., 1::2]], -1)))
    return draw.choice(choices)


def some_steps(tensors, draw):
    texts = []
    for _ in range(draw.randint(0, 2)):
        text, apply = some_step(tensors[0].shape, draw)
        texts.append(text)
        tensors = [apply(each) for each in tensors]
    return texts, tensors


def some_storage(draw):
    options = {"to": draw.choice(LAYOUTS), "cast": draw.choice(list(BITS))}
    if options["to"] not in ("ND", "COL32"):
        options["c0"] = draw.choice([2, 3, 8, 16])
    if BITS[options["cast"]] < 8:
        options["holder"] = draw.choice(HOLDERS)
    return options


def stored(values, to, cast, holder=None, **parameters):
    packed = values if to == "ND" else oracle.pack(values, "ND", to, **parameters)
    return oracle.in_words(packed, BITS[cast], holder) if holder else packed.astype(cast)


def some_rule(parts, draw):
    """A rule without its storage, and the logical tensors that it gives."""
    kind, axis = draw.choice(["concat", "split", "rename"]), draw.randrange(parts[0].ndim)
    if kind == "rename":
        rule, names, results = {"match": "p{n}", "rename": "r{n}"}, ["r0", "r1"], parts
    else:
        before, parts = some_steps(parts, draw)
        rule = {"steps-before": before} if before else {}
        if kind == "split" and parts[0].shape[axis] % 2 == 0:
            rule |= {"match": "p{n}", "split": ["a{n}", "b{n}"], "axis": axis}
            names, results = ["a0", "b0", "a1", "b1"], [half for part in parts for half in np.split(part, 2, axis)]
        else:
            rule |= {"concat": ["p0", "p1"], "rename": "joined", "axis": axis}
            names, results = ["joined"], [np.concatenate(parts, axis)]
    steps, results = some_steps(results, draw)
    return rule | ({"steps": steps} if steps else {}), dict(zip(names, results))


@pytest.mark.parametrize("seed", range(60))
def test_features_work_together(seed):
    draw = random.Random(seed)
    shape = (*draw.choice([(), (), (2,), (3,)]), draw.randint(1, 20), draw.choice([draw.randint(1, 20), 72]))
    parts = list(np.random.default_rng(seed).integers(0, 4, (2, *shape), np.uint8))
    plain, first, second = (f"{name}.{draw.choice(EXTENSIONS)}" for name in ("plain", "first", "second"))
    save(plain, {"p0": parts[0], "p1": parts[1]}, draw)
    rule, expected = some_rule(parts, draw)
    before, after = some_storage(draw), some_storage(draw)
    window = draw.choice([600, 5000, stream.WINDOW_BYTES])
    with windows_of(window):
        fmtcli.convert_file(plain, first, rules=[{"match": "*", "from": "ND", **before}], no_sync=True)
        fmtcli.convert_file(first, second, rules=[rule | after], verify=True, no_sync=True)
        found = load(second)
        assert sorted(found) == sorted(expected)
        for name, values in expected.items():
            assert_same(found[name], stored(values, **after))
            assert np.array_equal(fmtcli.load(second, name), values)
        np.savez("expected.npz", **expected)
        assert fmtcli.diff_files(second, "expected.npz", atol=0, b_layout="ND")
