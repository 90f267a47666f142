import shlex
from pathlib import Path

import pytest


@pytest.fixture
def cli(cli, monkeypatch):
    """Every text is split as a shell would, so that a path can stand in the middle of a line."""
    attempt = cli.attempt

    def joined(*words):
        return attempt(" ".join(shlex.quote(str(each)) if isinstance(each, Path) else each for each in words))

    monkeypatch.setattr(cli, "attempt", joined)
    return cli
