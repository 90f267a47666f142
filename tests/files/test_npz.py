"""NumPy's .npz archives."""

import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import oracle
import pytest
from containers import TO_5HD
from safetensors.numpy import load_file, save_file
from support import FILES, A, assert_same, noise

from fmtcli.files.encodings import zip_writing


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


def zipped(members, compression=zipfile.ZIP_STORED, comment=b""):
    with zipfile.ZipFile("in.npz", "w", compression) as archive:
        archive.comment = comment
        for name, content in members.items():
            saved = io.BytesIO()
            saved.write(content) if isinstance(content, bytes) else np.save(saved, content)
            archive.writestr(name, saved.getvalue())


def test_members_of_macos_and_members_with_no_suffix(cli):
    zipped({"a.npy": A, "__MACOSX/._a.npy": b"\0\5\x16\7", "b": -A, "a": b"notes"}, comment=b"made by a person")
    notes = cli("convert in.npz -o out.safetensors --verify").err
    assert "'__MACOSX/._a.npy', 'a'" in notes and "does not keep the zip archive's comment" in notes
    assert_same(load_file("out.safetensors")["b"], -A)
    cli.refuses("convert in.npz -o out.npz", saying="np.load would give another member")
    zipped({"a": A})
    cli("diff in.npz out.safetensors --tensor a")
    zipped({"a": A, "a.npy": A})
    cli.refuses("inspect in.npz", saying="two members named 'a'")


@pytest.mark.parametrize("compression", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_is_never_inflated_whole(cli, compression):
    zipped({"zeros.npy": np.zeros(2**25, "u1"), "a.npy": A}, compression)
    cli("convert in.npz --tensor a -o a.npy --verify")
    assert_same(np.load("a.npy"), A)
    tracemalloc.start()
    cli("inspect in.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    content = bytearray(Path("in.npz").read_bytes())
    content[content.rindex(b"PK\1\2") + 16] ^= 1  # the checksum
    Path("in.npz").write_bytes(content)
    cli.refuses("convert in.npz --tensor a -o b.npy", saying="CRC")


@pytest.mark.parametrize("most_narrow", [100, zip_writing._MOST_NARROW])  # the first stands in for 4 GiB
def test_other_members_and_the_comment_are_copied(cli, monkeypatch, most_narrow):
    monkeypatch.setattr(zip_writing, "_MOST_NARROW", most_narrow)
    large = noise((2, 16, 100, 100), "f4")
    zipped({"a.npy": A, "notes/é.txt": b"notes" * 50, "large.npy": large}, zipfile.ZIP_DEFLATED, b"made by a person")
    assert "keep" not in cli(f"{TO_5HD} in.npz --strict -o out.npz").err
    with np.load("out.npz") as found:
        assert found["notes/é.txt"] == b"notes" * 50 and found.zip.comment == b"made by a person"
        assert_same(found["large"], oracle.pack(large, "NCHW", "NC1HWC0"))
    cli("diff in.npz out.npz")


@pytest.mark.parametrize("name", ["/etc/w", "../w", "a/../../w", "..\\w", "C:/w", "b.npy"])
def test_names_that_escape_or_shadow(cli, name):
    save_file({name: A, "b": -A, "a..b/c:0": A}, "in.safetensors")
    cli.refuses("convert in.safetensors -o out.npz", saying="rename it with --rules")
    Path("rules.toml").write_text(f"[[rule]]\nmatch = '{name}'\nrename = 'w'\n")
    cli("convert in.safetensors -o out.npz --rules rules.toml")
    assert_same(np.load("out.npz")["w"], A)
