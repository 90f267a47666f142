"""Runs the commands of docs/guide.md, and puts their real output into that page: python docs/make_guide.py

It needs the `cluster` extra, since it starts a small cluster on this machine for the last task.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from distributed import LocalCluster

DOCS = Path(__file__).resolve().parent
COMMAND = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n")  # a backslash continues it on the next line


def with_real_output(page: str) -> str:
    with (
        tempfile.TemporaryDirectory() as parent,
        LocalCluster(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None) as cluster,
    ):
        folder = shutil.copytree(DOCS.parent / "examples", Path(parent, "try"))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "COLUMNS": "100", "SCHEDULER": cluster.scheduler_address}

        def output_of(line: str) -> str:
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(line, shell=True, cwd=folder, env=environment, text=True, check=False, **streams)
            if done.returncode > 1:  # 1 is a difference, which one task shows
                raise SystemExit(f"{line}\n{done.stdout}")
            return done.stdout

        def run_block(block: re.Match[str]) -> str:
            return (
                "```console\n" + "".join(f"$ {line}\n{output_of(line)}" for line in COMMAND.findall(block[0])) + "```"
            )

        output_of("python make_samples.py")
        return re.sub(r"(?s)```console\n.*?```", run_block, page)


if __name__ == "__main__":
    guide = DOCS / "guide.md"
    guide.write_text(with_real_output(guide.read_text(encoding="utf-8")), encoding="utf-8")
