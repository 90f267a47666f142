"""Checksums that are put together from runs, against zlib's of the whole."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import noise

from fmtcli.engine import checksums
from fmtcli.files.encodings.part import Part

DATA = noise((400,), "u1").tobytes()
SPANS = st.tuples(st.integers(0, 200), st.integers(1, 200))


@given(runs=st.lists(SPANS, max_size=8), wanted=SPANS)
def test_any_runs_give_the_same_crc(monkeypatch, runs, wanted):
    monkeypatch.setattr(checksums, "_SHORTEST_RUN", 4)
    monkeypatch.setattr(checksums, "_PIECE_BYTES", 16)
    monkeypatch.setattr(checksums, "_TASK_BYTES", 40)
    file = checksums.Summing(Part.holding(DATA).file)
    with ThreadPoolExecutor(1) as other_thread:  # so that the gaps are read by two as well
        other_thread.submit(file.read_runs, np.empty(1, np.uint8), [0], 1).result()
    for start, size in runs:
        file.read_runs(np.empty(size, np.uint8), [start], size)
    assert file.crc(*wanted) == zlib.crc32(DATA[wanted[0] : sum(wanted)])
