"""Random chains of steps and joins against NumPy, through windows so small that every way of reading is taken."""

import random
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same, noise, windows_of

import fmtcli
from fmtcli.engine import gathering, regions, stream, windows
from fmtcli.engine.regions import File
from fmtcli.layouts import mappings

QUICKLY = {"force": True, "no_sync": True, "threads": 2}


def divisor(rng, size):
    return rng.choice([each for each in range(1, size + 1) if size % each == 0])


def random_step(rng, array):
    """As a user types it, and the matrix after it."""
    rows, columns = array.shape
    kind = rng.choice(["transpose", "rows", "columns", "swap rows", "swap columns", "reshape", "slice", "repeat"])
    if kind == "transpose":
        return ["a b -> b a"], array.T
    if kind in ("rows", "columns"):
        size = rows if kind == "rows" else columns
        order = rng.sample(range(size), size) if rng.random() < 0.6 else rng.choices(range(size), k=size // 2 + 1)
        return ([f"[{order}]"], array[order]) if kind == "rows" else ([f"[:, {order}]"], array[:, order])
    if kind == "swap rows":
        a = divisor(rng, rows)
        return [f"(a b) c -> (b a) c, a={a}"], array.reshape(a, -1, columns).swapaxes(0, 1).reshape(rows, columns)
    if kind == "swap columns":
        b = divisor(rng, columns)
        return [f"a (b c) -> c (b a), b={b}"], array.reshape(rows, b, -1).T.reshape(-1, b * rows)
    if kind == "reshape":
        a = divisor(rng, array.size)
        return ["a b -> (a b)", f"(a b) -> a b, a={a}"], array.reshape(a, -1)
    if kind == "slice":
        return [f"[{rows // 5}:, ::-2]"], array[rows // 5 :, ::-2]
    return ["a b -> (a r) b, r=2"], array.repeat(2, 0)


@pytest.fixture
def eager_legs():
    mappings.last_leg.cache_clear()
    with patch.object(mappings, "FEW_BLOCKS", 8):
        yield
    mappings.last_leg.cache_clear()


@pytest.mark.parametrize("seed", range(60))
def test_a_random_chain_gives_what_numpy_gives(eager_legs, seed):
    rng = random.Random(seed)
    is_narrow, axis = seed % 4 == 3, rng.randrange(2)
    across = rng.choice([24, 35, 48])
    sizes = [rng.choice([6, 16, 21]) for _ in range(rng.choice([1, 1, 2, 6]))]
    shapes = [(size, across) if axis == 0 else (across, size) for size in sizes]
    parts = {f"p{n}": noise(shape, "u1" if is_narrow else "u2", bytes([n])) for n, shape in enumerate(shapes)}
    parts = {
        name: np.asarray(part & 15 if is_narrow else part, order=rng.choice("CCF")) for name, part in parts.items()
    }
    np.savez("in.npz", **parts)
    stored = {"dst": rng.choice(["ND", "FRACTAL_NZ"])} | ({"cast": "uint4"} if is_narrow else {})
    if is_packed := stored != {"dst": "ND"}:
        fmtcli.convert_file("in.npz", "in.safetensors", "ND", **stored, **QUICKLY)
    expected, steps = np.concatenate(list(parts.values()), axis), []
    for _ in range(rng.randint(1, 4)):
        typed, expected = random_step(rng, expected)
        steps += typed
    layout = rng.choice(["ND", "ND", "FRACTAL_NZ"])
    taken = f'concat = {list(parts)}\naxis = {axis}\nrename = "p0"' if len(parts) > 1 else 'match = "p0"'
    with open("rules.toml", "w") as rules:
        rules.write(f'[[rule]]\n{taken}\nsteps = {steps}\nto = "{layout}"\n')
    python_bytes, call_bytes = rng.choice([(1, 1), (64, 1), (1, 64), (windows.PYTHON_BYTES, 64)])
    with (
        windows_of(max(expected.nbytes, sum(sizes) * across) // rng.choice([2, 5, 9])),
        patch.object(windows, "PYTHON_BYTES", python_bytes),
        patch.object(gathering, "PYTHON_BYTES", python_bytes),
        patch.object(stream, "_SPILL_GAIN", 0 if seed % 3 == 0 else 1e9),
        patch.object(regions, "READ_CALL_BYTES", call_bytes),
    ):
        source = "in.safetensors" if is_packed else "in.npz"
        fmtcli.convert_file(source, "out.safetensors", None if is_packed else "ND", rules="rules.toml", **QUICKLY)
    fmtcli.convert_file("out.safetensors", "back.npy", None, "ND", cast="uint8" if is_narrow else None, **QUICKLY)
    assert_same(np.load("back.npy"), np.ascontiguousarray(expected))


ORDER = np.random.default_rng(0).permutation(2048).tolist()
CONCAT = 'concat = ["w.0", "w.1"]\nrename = "w"'
LIST = f'steps = ["[{ORDER}]"]'


def counted(rules, **options):
    """The temporary files that a conversion makes, its reads from files, and how often it reads its input over."""
    parts = [noise((2048, 1031), "u2", bytes([number])) for number in range(2)]
    save_file({f"w.{number}": part for number, part in enumerate(parts)}, "in.safetensors")
    Path("rules.toml").write_text(rules if rules.startswith("[") else f"[[rule]]\n{rules}")
    output = "out{rank}.safetensors" if options else "out.safetensors"
    with (
        windows_of(2**20),
        patch.object(File, "spool", wraps=File.spool) as spool,
        patch.object(File, "read_runs", autospec=True, side_effect=File.read_runs) as read,
    ):
        fmtcli.convert_file("in.safetensors", output, "ND", rules="rules.toml", **options, **QUICKLY)
    read_bytes = sum(call.args[1].size for call in read.call_args_list)
    return parts, spool.call_count, read.call_count, read_bytes / (2 * parts[0].nbytes)


@pytest.mark.parametrize(
    "rules",
    [
        CONCAT,
        'match = "w.{e}"\nstack = "e"\nrename = "w"\nto = "FRACTAL_NZ"',
        'match = "*"\nshard = 0',
        f'match = "*"\n{LIST}\nto = "FRACTAL_NZ"',
        f"{CONCAT}\naxis = 1\n{LIST}",
        f'{CONCAT}\nsteps = ["[{np.random.default_rng(1).permutation(4096).tolist()}]"]',
        'match = "*"\nsteps = ["a b -> (b a)"]',
        'match = "*"\nsteps = ["(a b) c -> c (b a), a=8"]',
        f'[[stage]]\n[[stage.rule]]\nmatch = "*"\n{LIST}\n[[stage]]\n[[stage.rule]]\n{CONCAT}\nto = "FRACTAL_NZ"',
    ],
    ids=["concat", "stack", "ranks", "list", "list of a concat", "list across a concat", "merged", "split", "stages"],
)
def test_ordinary_jobs_take_few_windows_and_no_temporary_file(rules):
    _, spools, reads, _ = counted(rules, **({"ranks": 2} if "shard" in rules else {}))
    assert spools == 0 and reads < 200


def test_a_chain_that_scatters_every_window_makes_its_intermediate_once():
    steps = ["a b -> (b a)", "(a b) -> a b, a=2048", f"[{ORDER}]", "a b -> (b a)", "(a b) -> b a, a=2048"]
    with patch.object(stream, "_SPILL_GAIN", 1e9):
        *_, passes_in_memory = counted(f'match = "*"\nsteps = {steps}')
    parts, spools, _, passes = counted(f'match = "*"\nsteps = {steps}')
    assert spools and passes < passes_in_memory / 2
    expected = parts[1].T.reshape(2048, -1)[ORDER].T.reshape(2048, -1).T
    assert_same(load_file("out.safetensors")["w.1"], np.ascontiguousarray(expected))
