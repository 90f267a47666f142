"""Several outputs appear together or not at all."""

import errno
import itertools
import os
from contextlib import ExitStack

import pytest

from fmtcli.errors import FmtError
from fmtcli.files.output import Staging, publish_together


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def publish_five(folder, *last_checks):
    with ExitStack() as stack:
        stagings = []
        for name in ("old.npy", "old", "deep/er/new", "deep/er/new.npy", "last.npy"):
            is_folder = "." not in name
            staging = Staging(str(folder / name), is_folder=is_folder, replace=True, sync=False, makes_parents=True)
            staging.check([], 1)
            stagings.append(staging)
        for staging in stagings:
            stack.enter_context(staging)
            for member in ("a", "sub/b") if staging.is_folder else ("",):
                staging.write(member, b"new")
        stagings[0].write_sidecar(b"new")
        publish_together(stagings, *last_checks)


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "old").mkdir()
    for name in ("old.npy", "old/a", "last.npy"):
        (tmp_path / name).write_bytes(b"old")
    return tree(tmp_path)


def test_whichever_rename_fails_all_is_as_before(tmp_path, earlier, monkeypatch):
    def failing(real):
        def rename(old, new):
            if next(calls) == failure:
                raise OSError(errno.EIO, "Input/output error")
            real(old, new)

        return rename

    monkeypatch.setattr(os, "replace", failing(os.replace))
    monkeypatch.setattr(os, "rename", failing(os.rename))
    for failure in itertools.count():  # noqa: B007
        calls = itertools.count()
        try:
            publish_five(tmp_path)
        except FmtError:
            assert tree(tmp_path) == earlier
        else:
            break
    assert failure == 8
    assert [data for data in tree(tmp_path).values() if data] == [b"new"] * 8


def test_a_last_check_stops_all_and_the_new_parents_go(tmp_path, earlier):
    def refuse():
        raise FmtError("changed")

    with pytest.raises(FmtError, match="changed"):
        publish_five(tmp_path, refuse)
    assert tree(tmp_path) == earlier
