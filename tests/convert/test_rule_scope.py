"""What a rule takes, and what it keeps apart: parts of names, and the groups of different tensors."""

import h5py
import numpy as np
import oracle
import pytest
from support import assert_same, counting, snapshot

import fmtcli

KERNEL = counting((8, 3, 2, 2))


@pytest.mark.parametrize(
    ("capture", "expected"),
    [("{layer}", ["a/b/w", "a.b/w", "top/kernel"]), ("{layer*}", ["a/b/kernel", "a.b/kernel", "top/kernel"])],
)
def test_only_a_starred_capture_crosses_a_slash_or_a_dot(capture, expected):
    tensors = {name: KERNEL + number for number, name in enumerate(["a/b/w", "a.b/w", "top/w"])}
    with h5py.File("m.h5", "w") as file:
        file.update(tensors)
    fmtcli.convert_file("m.h5", "o.h5", rules=[{"match": f"{capture}/w", "rename": "{layer}/kernel"}])
    with h5py.File("o.h5") as file:
        for name, tensor in zip(expected, tensors.values()):
            assert_same(file[name][...], tensor)


def test_parts_with_different_groups_are_not_joined():
    np.savez("m.npz", a=KERNEL, b=-KERNEL)
    rules = [{"match": "a", "groups": 2}, {"match": "b", "groups": 4}]
    fmtcli.convert_file("m.npz", "packed.npz", src="NCHW", dst="FRACTAL_Z", rules=rules)
    before = snapshot()
    with pytest.raises(fmtcli.FmtError, match="'a' and 'b' have different groups"):
        fmtcli.convert_file(
            "packed.npz", "o.npz", rules=[{"concat": ["a", "b"], "rename": "ab", "to": "FRACTAL_Z", "axis": 2}]
        )
    assert snapshot() == before


@pytest.mark.parametrize("groups", [{"dst": "FRACTAL_Z", "groups": 4}, {"dst": "FRACTAL_Z:groups=4"}])
def test_a_depthwise_rule_does_not_take_the_groups_of_the_command(groups):
    depthwise = counting((24, 1, 3, 3))
    np.savez("m.npz", conv=KERNEL, dw=depthwise)
    fmtcli.convert_file("m.npz", "o.npz", src="NCHW", rules=[{"match": "dw", "depthwise": "torch"}], **groups)
    with np.load("o.npz") as found:
        assert_same(found["conv"], oracle.pack(KERNEL, "NCHW", "FRACTAL_Z", groups=4))
        assert_same(found["dw"], oracle.pack(depthwise, "NCHW", "FRACTAL_Z", groups=24))
