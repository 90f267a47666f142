"""What the tests in faults/ share."""

import sys

import pytest
from support import noise, snapshot

TO_NZ = ("--from", "ND", "--to", "NZ", "-q")
MATRIX = noise((256, 512))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's capabilities or namespaces")


def assert_refused(done, words):
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1), done.stderr
    assert words in done.stderr.decode()


def visible():
    return {path: content for path, content in snapshot().items() if ".fmtcli-" not in path}
