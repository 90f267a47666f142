"""Data that cannot be read by position takes no more temporary files than it must."""

import os

from fmtcli.engine.spools import tensor_spool


def test_many_spools_share_files_and_keep_their_own_bytes():
    before = len(os.listdir("/dev/fd"))
    spools = [tensor_spool(number) for number in range(1, 256)]
    for spool in spools:
        spool.write(bytes([spool.size]) * spool.size, 0)
    assert len(os.listdir("/dev/fd")) - before <= 20
    assert [spool.read(0, 999) for spool in spools] == [bytes([number]) * number for number in range(1, 256)]
