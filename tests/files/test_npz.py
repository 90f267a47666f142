"""NumPy's .npz archives."""

from pathlib import Path

import numpy as np
import oracle
import pytest
from containers import TO_5HD
from support import FILES, A, assert_same


@pytest.mark.parametrize("name", ["stored.npz", "compressed.npz", "broken/really_npz.npy"])
def test_npz_keeps_names_and_types(cli, name):
    outcome = cli(TO_5HD, FILES / name, "-o", "out.npz")
    assert ("is read as npz" in outcome.err) == name.endswith(".npy")
    with np.load(FILES / name) as before, np.load("out.npz") as after:
        assert before.files == after.files
        for key in before:
            array = before[key]
            c0 = 32 if array.itemsize == 1 else 16
            assert_same(after[key], oracle.pack(array, "NCHW", "NC1HWC0", c0=c0) if array.ndim == 4 else array)


def test_a_zip_directory_that_hides_a_member_is_refused(cli):
    np.savez("in.npz", first=A, second=A)
    content = bytearray(Path("in.npz").read_bytes())
    comment_length = content.index(b"PK\1\2") + 32
    content[comment_length] = 255  # the first entry's comment now covers the second entry
    Path("in.npz").write_bytes(content)
    cli.refuses(TO_5HD, "in.npz", saying="damaged")


def test_records_too_long_for_a_zip_comment_go_to_a_sidecar(cli):
    np.savez("many.npz", **{f"{'layer.' * 20}{number}": A[0, 0] for number in range(300)})
    cli("convert many.npz --from ND --to NZ -o out.npz")
    assert Path("out.npz.fmtcli.json").exists()
    cli("diff many.npz out.npz")
