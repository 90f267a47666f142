import json
import re
import shlex
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support import snapshot

from fmtcli.cli.main import run
from fmtcli.text import COMMAND, Dialect

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    """Runs command lines in this process. The first argument is split as a shell would, and the others are not."""

    def __init__(self, capture):
        self.capture = capture
        self.owns_process = False

    def attempt(self, line, *more):
        self.capture.readouterr()
        outcome = Outcome(run([*shlex.split(line), *map(str, more)], self.owns_process), *self.capture.readouterr())
        assert not re.search(r"\ufdd0|\\ufdd0", outcome.out + outcome.err), "a marker was printed unspelt"
        return outcome

    def __call__(self, line, *more, status=0):
        outcome = self.attempt(line, *more)
        assert outcome.status == status, outcome.out + outcome.err
        return outcome

    def refuses(self, line, *more, saying):
        """Exit status 2, one message, and no file made or changed."""
        before = snapshot()
        outcome = self(line, *more, status=2)
        assert outcome.err.startswith("error: ") and outcome.err.count("\n") == 1 and not outcome.out
        for words in [saying] if isinstance(saying, str) else saying:
            assert words in outcome.err
        assert snapshot() == before


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FMTCLI_TRACEBACK", "1")


@pytest.fixture(autouse=True)
def missing_options(monkeypatch):
    """Fails the test if a message names an option that its command or function lacks, and has no stand-in for."""
    missing, advice = [], Dialect.advice

    def checked(dialect, keyword, value):
        if keyword not in (COMMAND, *dialect.keywords, *dialect.stand_ins):
            missing.append(keyword)
        return advice(dialect, keyword, value)

    monkeypatch.setattr(Dialect, "advice", checked)
    yield missing
    assert not missing, "a message names an option that its command or function lacks"


@pytest.fixture
def cli(capsys):
    return Shell(capsys)
