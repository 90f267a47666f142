"""Each hint finds its planted fault, also under noise, and unrelated tensors get none."""

import re
from unittest.mock import patch

import ml_dtypes
import numpy as np
import oracle
import pytest

import fmtcli
from fmtcli.engine import stream

GOLDEN = np.random.default_rng(0).normal(size=(200, 300)).astype(np.float16)
NOISY = (GOLDEN * np.random.default_rng(1).normal(1, 1e-3, GOLDEN.shape) + 1e-4).astype(np.float16)


def shifted(x, by):
    moved = np.roll(x.ravel(), by)
    moved[slice(by) if by > 0 else slice(by, None)] = 0
    return moved


def pitched(x, pitch):
    return np.pad(x, [(0, 0), (0, pitch - x.shape[1])])


FAULTS = {
    "zero": (np.zeros_like, "A is all zero"),
    "filled": (lambda x: np.full_like(x, -1.5), "A is all -1.5"),
    "NaN": (lambda x: np.full_like(x, np.nan), "A is all nan"),
    "doubled": (lambda x: x * 2, "A is 2 times B"),
    "scaled": (lambda x: x * -0.125, "A is -0.125 times B"),
    "late": (lambda x: shifted(x, 8), "A is B shifted by 8 elements towards the end (99.9% agree)"),
    "early": (lambda x: shifted(x, -300), "A is B shifted by 300 elements towards the start (99.5% agree)"),
    "rolled": (lambda x: np.roll(x, 1), "A is B shifted by 1 element towards the end"),
    "pitch": (lambda x: pitched(x, 304), "A equals B if read with a row pitch of 304 elements, as 'm,(k/304 k%304)'"),
    "cut pitch": (
        lambda x: pitched(x, 320).ravel()[: x.size],
        "93.7% agree if A is read with a row pitch of 320 elements, as 'm,(k/320 k%320)'",
    ),
    "spare": (lambda x: np.frombuffer(x.tobytes() + bytes(33), "u1"), "A equals B if read without the 33 spare bytes"),
    "bfloat16": (lambda x: x.astype(ml_dtypes.bfloat16), "A equals B if read as bfloat16"),
    "float32": (lambda x: x.astype("f4"), "A equals B if read as float32"),
    "mirrored": (lambda x: x[:, ::-1], "A is B with axis 1 reversed, as by --step '[:, ::-1]'"),
    "turned": (lambda x: x[::-1, ::-1], "A is B with axes 0,1 reversed, as by --step '[::-1, ::-1]'"),
    "transposed": (lambda x: x.T, "A equals B if read as ND, with the last two axes swapped"),
    "packed": (lambda x: oracle.pack(x, "ND", "FRACTAL_NZ"), "A equals B if read as FRACTAL_NZ with C0=16"),
}


def hint_for(cli, stored, options="", golden=GOLDEN):
    np.save("golden.npy", golden)
    stored.tofile("out.bin")
    (tensor,) = cli(f"diff out.bin golden.npy --json {options}", status=1).json["tensors"]
    return tensor["hint"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("output", "options"),
    [(GOLDEN, ""), (NOISY, ""), (NOISY, "--rtol 1e-2 --atol 1e-3"), (NOISY, "--min-cosine 0.99 --max-mismatch 0.001")],
    ids=["exact", "noisy", "tolerance", "cosine"],
)
def test_a_planted_fault_is_named(cli, fault, output, options):
    plant, words = FAULTS[fault]
    assert hint_for(cli, plant(output), options).startswith(words)


@pytest.mark.parametrize("fault", ["doubled", "early", "cut pitch", "turned", "zero"])
def test_a_hint_is_checked_across_windows(cli, fault):
    plant, words = FAULTS[fault]
    with patch.object(stream, "WINDOW_BYTES", 40_000):
        assert hint_for(cli, plant(GOLDEN)) == words


@pytest.mark.parametrize(("bad_rows", "share"), [(1, "99.5%"), (18, "91.0%"), (22, None)])
@pytest.mark.parametrize("fault", ["doubled", "packed", "mirrored"])
def test_a_near_miss_needs_nine_in_ten(cli, fault, bad_rows, share):
    output = GOLDEN.copy()
    output[50 : 50 + bad_rows] = 77
    hint = hint_for(cli, FAULTS[fault][0](output))
    assert f"{share} agree" in hint if share else hint is None


def test_float16_that_was_read_as_bfloat16(cli):
    hint = hint_for(cli, NOISY, "--dtype bf16 --rtol 1e-2 --atol 1e-3", GOLDEN.astype("f4"))
    assert hint == "A equals B if read as float16; give --a-dtype float16"


def test_the_advice_on_a_dtype_works(cli):
    hint = hint_for(cli, GOLDEN.astype(ml_dtypes.bfloat16), "--atol 1e-4")
    cli("diff out.bin golden.npy", *" ".join(re.findall(r"--[\w-]+ [\w.-]+", hint)).split())


def test_two_raw_files_of_different_sizes(cli):
    GOLDEN.tofile("a.bin")
    GOLDEN.astype("f4").tofile("b.bin")
    np.append(GOLDEN, np.float16([1, 2])).tofile("c.bin")
    assert "B equals A if read as float32" in cli("diff a.bin b.bin --dtype fp16", status=1).out
    assert "A equals B if read without the 4 spare bytes" in cli("diff c.bin a.bin --dtype fp16", status=1).out


def test_faults_are_found_through_a_packing(cli):
    weight = np.random.default_rng(0).normal(size=(20, 8, 3, 3)).astype(np.float16)
    options = "--a-layout FZ --b-layout NCHW"

    def packed(x):
        return oracle.pack(x, "NCHW", "FRACTAL_Z")

    assert "'[:, :, ::-1, ::-1]'" in hint_for(cli, packed(weight[:, :, ::-1, ::-1]), options, weight)
    assert "shifted by 16 elements" in hint_for(cli, np.roll(packed(weight), 16), options, weight)
    assert "64 spare bytes" in hint_for(cli, np.pad(packed(weight).ravel(), (0, 32)), options, weight)


def in_order(x, order, c0):
    """From the definitions: the small letter is the order inside a tile, and the capital that of the tiles."""
    rows, columns = (16, c0) if order[0] == "z" else (c0, 16)
    x = np.pad(x, [(0, -x.shape[0] % rows), (0, -x.shape[1] % columns)])
    tiles = x.reshape(-1, rows, x.shape[1] // columns, columns)
    return tiles.transpose(*((0, 2) if order[1] == "Z" else (2, 0)), *((1, 3) if order[0] == "z" else (3, 1)))


@pytest.mark.parametrize("order", ["zN", "zZ", "nZ", "nN"])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize("said", ["", "--a-layout NZ", "--a-layout zZ:c0=4"])
def test_each_fractal_order_is_named(cli, order, dtype, said):
    golden = (GOLDEN[:70, :100] * 30).astype(dtype)
    stored = in_order(golden, order, 32 // golden.itemsize)
    if (order, said) != ("zN", "--a-layout NZ") or dtype == "float32":  # which is right as it is
        assert re.search(rf"^A equals B if read .*\b{order}\b", hint_for(cli, stored, said, golden))


def test_another_stacks_layout_is_named(cli):
    image = GOLDEN.reshape(2, 20, 30, 50)
    stored = image.reshape(2, 5, 4, 30, 50).transpose(1, 0, 3, 4, 2)
    assert hint_for(cli, stored, "--b-layout NCHW", image) == "A equals B if read as NC4HW4"


@pytest.mark.parametrize(
    ("shape", "said"), [((200, 300), []), ((4, 50, 300), []), ((2, 4, 25, 300), ["--b-layout", "NCHW"])]
)
def test_the_formula_of_a_pitch_reads_it(cli, shape, said):
    hint = hint_for(cli, pitched(GOLDEN, 320), " ".join(said), GOLDEN.reshape(shape))
    cli("diff out.bin golden.npy --a-layout", hint.split("'")[1], *said)


def test_the_step_of_a_mirror_undoes_it(cli):
    hint = hint_for(cli, GOLDEN[::-1])
    cli("convert golden.npy -o turned.npy --no-record --step", hint.split("'")[1])
    cli("diff out.bin turned.npy")


def unrelated(random, kind, shape):
    normal = random.normal(size=shape)
    return {
        "normal": normal.astype("f2"),
        "bfloat16": normal.astype(ml_dtypes.bfloat16),
        "float8": normal.astype(ml_dtypes.float8_e5m2),
        "tiny": (normal * 1e-3).astype("f4"),
        "near one": (1 + normal / 300).astype("f2"),
        "relu": normal.clip(0).astype("f4"),
        "sparse": (normal * (random.random(shape) < 0.04)).astype("f2"),
        "mask": normal > 1.5,
        "few values": normal.round().astype("i1"),
        "smooth": normal.cumsum().reshape(shape).astype("f4") + 1000,
    }[kind]


@pytest.mark.parametrize(
    "kind", ["normal", "bfloat16", "float8", "tiny", "near one", "relu", "sparse", "mask", "few values", "smooth"]
)
@pytest.mark.parametrize("options", [{}, {"atol": 1e-3, "rtol": 1e-2}], ids=["bits", "tolerance"])
def test_unrelated_tensors_get_no_hint(kind, options):
    random = np.random.default_rng(16)
    for shape in [(500,), (16, 16), (64, 48), (3, 17, 33), (16, 16, 3, 3)]:
        a, b = unrelated(random, kind, shape), unrelated(random, kind, shape)
        assert fmtcli.diff_arrays(a, b, **options).tensors[0].hint is None


def test_noise_and_a_few_bad_elements_get_no_hint(cli):
    assert hint_for(cli, NOISY) is None
    output = GOLDEN.copy()
    output[:8] = NOISY[100:108, ::-1]
    assert hint_for(cli, output) is None


def test_a_doubled_scale_is_not_put_down_to_rounding(cli):
    codes = np.random.default_rng(0).integers(100, 150, 400).astype("u1")
    assert hint_for(cli, codes + 1, "--a-dtype e8m0 --b-dtype e8m0", codes) == "A is 2 times B"


@pytest.mark.parametrize(("dtype", "factor", "shown"), [("f4", 1 / 3, "0.3333333"), ("f2", 128**-0.5, "0.08839")])
def test_a_factor_that_has_no_short_form_explains_every_element(cli, dtype, factor, shown):
    hint = hint_for(cli, (GOLDEN.astype("f8") * factor).astype(dtype), golden=GOLDEN.astype(dtype))
    assert hint.startswith(f"A is {shown} times B, within --rtol")


def test_a_complex_output_that_was_never_written(cli):
    assert hint_for(cli, np.zeros(GOLDEN.shape, "c8"), golden=GOLDEN * np.complex64(1j)) == "A is all zero"


def test_a_wrong_shape_is_put_down_to_the_raw_side(cli):
    assert hint_for(cli, GOLDEN, "--shape 300,200") == "A equals B if read as ND of shape 200,300"


def test_a_forgotten_transpose_is_named_though_a_plain_order_fits_too(cli):
    weight = GOLDEN.ravel()[:4608].reshape(32, 16, 3, 3)  # one tile wide, so its FRACTAL_Z is also HWNC
    stored = oracle.pack(weight.swapaxes(2, 3), "NCHW", "FRACTAL_Z")
    hint = hint_for(cli, stored, "--a-layout FZ --b-layout NCHW", weight)
    assert hint == "A equals B if read as FRACTAL_Z, with the last two axes swapped"


def test_a_few_equal_elements_prove_no_pitch_of_a_cut_buffer():
    found, golden = np.float16([[0, 0], [0, 1]]), np.float16([[0, 0], [1, 0]])
    assert "pitch" not in (fmtcli.diff_arrays(found, golden).tensors[0].hint or "")
