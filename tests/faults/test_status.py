"""The exit status tells whether the output was written, whatever happens to the streams or after the last rename."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from faulting import linux_only
from support import COMMAND, ENVIRONMENT, process

ADD = ["convert", "one.npy", "-o", "sum.npy", "--add-to"]


@pytest.fixture(autouse=True)
def operands(in_empty_folder):
    np.save("one.npy", np.ones((4, 4), "f4"))
    np.save("sum.npy", np.ones((4, 4), "f4"))


def redirected(arguments, redirection):
    line = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *arguments]
    return subprocess.run(line, capture_output=True, text=True, env=ENVIRONMENT, timeout=120, check=False)


def was_added():
    return bool((np.load("sum.npy") == 2).all())


@linux_only
@pytest.mark.parametrize("redirection", [">/dev/full", "2>/dev/full", ">&-", "2>&-", "<&- >&- 2>&-"])
@pytest.mark.parametrize("more", [[], ["--json"]])
def test_a_stream_that_fails_after_publishing(redirection, more):
    done = redirected(ADD + more, redirection)
    assert done.returncode == 0 and was_added()
    assert "sum.npy" in done.stdout if redirection[0] == "2" else not done.stdout
    assert ("stdout failed" in done.stderr) == (redirection[0] == ">")


def test_a_pipe_that_is_closed_after_publishing():
    reading, writing = os.pipe()
    os.close(reading)
    assert process(*ADD, stdout=writing, stderr=writing).returncode == 0 and was_added()
    assert process("--help", stdout=writing).returncode == 128 + signal.SIGPIPE
    os.close(writing)


@pytest.mark.parametrize("call", ["replace", "remove", "rename"])  # of the data, the lock and the hidden folder
def test_a_signal_while_or_after_publishing(paused, call):
    assert paused(ADD, call, 1)(signal.SIGTERM)[0] == 0 and was_added()
    assert sorted(os.listdir()) == ["one.npy", "sum.npy"]


def test_a_signal_ends_a_blocked_report_with_status_0():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    with subprocess.Popen([*COMMAND, *ADD], stdout=writing, stderr=subprocess.PIPE, env=ENVIRONMENT) as running:
        assert any(b"added to" in line for line in running.stderr)
        running.terminate()
        assert running.wait(60) == 0 and was_added()
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize(
    ("line", "redirection", "words"),
    [
        ("inspect -", "<&-", "cannot read stdin"),
        ("shape --origin ND --dst NZ -", "<&-", "stdin or stdout, which is closed"),
        ("--help", ">&-", "stdin or stdout, which is closed"),
        ("inspect one.npy", ">&-", "cannot write to stdout"),
        ("convert one.npy -o -", ">&-", "cannot write stdout"),
        ("--version", ">&-", "cannot write to stdout"),
    ],
)
def test_a_closed_stream_gets_a_plain_message(line, redirection, words):
    done = redirected(line.split(), redirection)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and words in done.stderr


def test_a_closed_stderr_changes_no_status():
    np.save("two.npy", np.full((4, 4), 2, "f4"))
    lines = ["diff one.npy sum.npy", "diff one.npy two.npy", "diff one.npy absent.npy"]
    assert [redirected(line.split(), "2>&-").returncode for line in lines] == [0, 1, 2]


# What Windows lacks is taken away, once the libraries that would look for Windows' own parts have been imported.
AS_ON_WINDOWS = """
import os, signal, sys, click, numpy
for module, names in ((signal, "SIGHUP SIGPIPE SIGCHLD"), (os, "pread preadv pwrite fork statvfs O_NONBLOCK")):
    for name in names.split():
        delattr(module, name)
sys.modules["fcntl"] = sys.modules["resource"] = None
from fmtcli.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--version", 0),
        ("--help", 0),
        ("shape --origin ND --dst NZ 4,4", 0),
        ("locate --origin ND --dst NZ 4,4 --index 1,1", 0),
        ("layouts NZ", 0),
        ("convert one.npy --from ND --to NZ", 2),
        ("inspect one.npy", 2),
        ("diff one.npy sum.npy", 2),
    ],
)
def test_on_windows(line, status):
    done = subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *line.split()], capture_output=True, check=False)
    assert (done.returncode, b"on Windows" in done.stderr) == (status, status == 2), done.stderr
