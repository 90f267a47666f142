"""The engine against the naive oracle, over ragged sizes, groups, strided sources and tiny windows."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import C0S, MOVABLE, cases
from support import assert_same, noise, windows_of

import fmtcli
from fmtcli.engine import arrays, kernel

DTYPES = st.sampled_from(["u1", "f2", "f4", "f8", "c16", "V3"])
FOUR_AXES = ["NC1HWC0", "FRACTAL_Z", "FRACTAL_Z_3D", "FRACTAL_Z_3D_TRANSPOSE", "FRACTAL_Z_WINO", "C1HWNCoC0"]


def forget_plans():
    kernel.plan_copy.cache_clear()
    arrays._plans.cache_clear()


def strided(array, how):
    """The same values, laid out otherwise in memory."""
    if how == "fortran":
        return np.asfortranarray(array)
    if how == "reversed":
        return np.flip(np.flip(array).copy())
    if how == "gaps":
        return np.repeat(array, 2, axis=-1)[..., ::2]
    return array


def with_dirty_padding(array, origin, layout, parameters):
    stored = oracle.pack(array, origin, layout, **parameters)
    is_padding = oracle.pack(np.ones(array.shape, bool), origin, layout, **parameters) == 0
    stored[is_padding] = noise((int(is_padding.sum()),), array.dtype, b"dirt")
    return stored


@pytest.mark.parametrize("layout", MOVABLE)
@settings(max_examples=20)
@given(data=st.data(), dtype=DTYPES, how=st.sampled_from(["c", "fortran", "reversed", "gaps"]))
def test_arrays_pack_and_unpack_as_the_oracle_says(layout, data, dtype, how):
    origin, shape, parameters = data.draw(cases(layout))
    array = noise(shape, dtype)
    parameters = ({"c0": 16} if "c0" not in parameters and layout in ("FRACTAL_ZN_RNN",) else {}) | parameters
    packed = fmtcli.convert(strided(array, how), origin, layout, **parameters)
    assert_same(packed, oracle.pack(array, origin, layout, **parameters))
    assert packed.flags.c_contiguous and packed.flags.writeable and not np.shares_memory(packed, array)
    stored = strided(with_dirty_padding(array, origin, layout, parameters), how)
    assert_same(fmtcli.convert(stored, layout, origin, origin_shape=shape, **parameters), array)


@pytest.mark.parametrize("layout", MOVABLE)
@settings(max_examples=8)
@given(data=st.data(), window=st.sampled_from([128, 600, 5000]), is_fortran=st.booleans(), order=st.sampled_from("<>"))
def test_files_match_the_oracle_through_tiny_windows(layout, data, window, is_fortran, order):
    origin, shape, parameters = data.draw(cases(layout))
    array = noise(shape, "u2")
    expected = oracle.pack(array, origin, layout, **parameters)
    quickly = {"force": True, "no_sync": True, "threads": 2}
    window = max(window, expected.nbytes // 60)
    with windows_of(window):
        np.save("in.npy", array.astype(order + "u2", "F" if is_fortran else "C"))
        fmtcli.convert_file("in.npy", "packed.npy", origin, layout, verify=True, **parameters, **quickly)
        assert_same(np.load("packed.npy"), expected)
        np.save(
            "dirty.npy",
            with_dirty_padding(array, origin, layout, parameters).astype(order + "u2", "F" if is_fortran else "C"),
        )
        fmtcli.convert_file("dirty.npy", "back.bin", layout, origin, origin_shape=shape, **parameters, **quickly)
        assert Path("back.bin").read_bytes() == array.tobytes()


@settings(max_examples=150)
@given(
    data=st.data(), layouts=st.lists(st.sampled_from([*FOUR_AXES, "FRACTAL_NZ", "FRACTAL_ZZ"]), min_size=2, max_size=2)
)
def test_packed_to_packed(data, layouts):
    origin, shape, parameters = data.draw(cases("FRACTAL_Z"))
    array = noise(shape, "u2")
    sides = [
        {"c0": data.draw(C0S)} | ({"groups": parameters["groups"]} if name in FOUR_AXES[1:3] else {})
        for name in layouts
    ]
    src, dst = (
        name + ":" + ",".join(f"{key}={value}" for key, value in side.items()) for name, side in zip(layouts, sides)
    )
    stored = with_dirty_padding(array, origin, layouts[0], sides[0])
    result = fmtcli.convert(stored, src, dst, origin=origin, origin_shape=shape)
    assert_same(result, oracle.pack(array, origin, layouts[1], **sides[1]))


@settings(max_examples=120)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 4, 9, 16, 33, 64, 256]), min_size=2, max_size=4).filter(
        lambda s: np.prod(s) < 3e5
    ),
    dtype=st.sampled_from(["u1", "u2", "u4", "V16", "V32", "V96"]),
    data=st.data(),
)
def test_the_kernel_transposes_as_numpy_does_with_small_tiles_and_many_threads(shape, dtype, data):
    array, perm = noise(shape, dtype), data.draw(st.permutations(range(len(shape))))
    forget_plans()
    with patch.object(kernel, "NUMPY_TILE_BYTES", 8192), patch.object(arrays, "BYTES_PER_THREAD", 1000):
        result = fmtcli.convert(array, "ND", perm=perm, threads=3)
    forget_plans()
    assert_same(result, array.transpose(perm))
