"""--out-dir: converts many files, each on its own and under its own name."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fmtcli import interrupts
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files import paths, sidecar, table
from fmtcli.files.container import Source
from fmtcli.files.opening import Access, open_source
from fmtcli.files.paths import is_checkpoint
from fmtcli.files.table import CONTAINERS
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.run import Progress, convert, preview
from fmtcli.text import flag


class Batch:
    """All inputs are planned when it is made, so that a refusal comes before anything is written."""

    def __init__(self, inputs: Sequence[str], folder: str, settings: Request) -> None:
        """`settings` is the request for each input, but for its input and output."""
        if not inputs or "" in (*inputs, folder):
            raise FmtError("a path is empty or missing; is a shell variable unset?")
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise FmtError(f"{flag('out_dir')} {folder} exists and is not a folder")
        self.folder, self.settings = folder, settings
        self.requests: list[Request] = []
        self.previews: list[ConvertResult] = []
        passed_over: list[str] = []
        read: set[str] = set()
        for path in [path for given in inputs for path in _files_of(given, settings.access, passed_over)]:
            with open_source(path, settings.access) as source:
                request = self._request(path, source)
                read.update(map(os.path.realpath, (path, *source.stamps)))
                _refuse_replacing(request, read)
                self.previews.append(preview(request, source, checks_output=os.path.isdir(folder)))
            self.requests.append(request)
        self._refuse_clashes(read)
        self.notes = (f"passed over, as they are no tensor files: {some_of(passed_over)}",) if passed_over else ()

    def _request(self, path: str, source: Source) -> Request:
        found, given = source.container, self.settings.container
        container = table.parse_container(given) if given else found.default_output
        output = os.path.join(self.folder, table.own_name(path, found, container))
        return replace(self.settings, input=path, output=output, container=container.name, scheduler=None)

    def _refuse_clashes(self, read: set[str]) -> None:
        written: dict[str, Request] = {}
        for request in self.requests:
            _refuse_replacing(request, read)
            if (other := written.setdefault(os.path.realpath(request.output or ""), request)) is not request:
                raise FmtError(
                    f"both {other.input} and {request.input} would be written to {request.output}; "
                    "convert them to different folders"
                )

    def run(self, progress: Progress | None = None) -> Iterator[ConvertResult]:
        """Each result as its file is published. A failure ends the job, and leaves the earlier files in place."""
        for number, result in enumerate(self._results(progress)):
            yield result if number else replace(result, notes=self.notes + result.notes)

    def _results(self, progress: Progress | None) -> Iterable[ConvertResult]:
        if self.settings.dry_run:
            return self.previews
        with system_errors(f"make the folder {self.folder}"):
            os.makedirs(self.folder, exist_ok=True)
        if self.settings.scheduler:
            return self._on_cluster(self.settings.scheduler)
        total = sum(result.bytes for result in self.previews) * (2 if self.settings.verify else 1)
        advance = progress(total) if progress else lambda _: None
        return self._here(lambda _: advance)

    def _here(self, progress: Progress) -> Iterator[ConvertResult]:
        for request in self.requests:
            interrupts.check()  # for a signal that came while the last file was published
            yield convert(request, progress)

    def _on_cluster(self, scheduler: str) -> Iterator[ConvertResult]:
        from fmtcli.jobs.convert.cluster import for_worker, run_on_cluster

        jobs: dict[str, Callable[[], ConvertResult]] = {
            request.input: partial(convert, for_worker(request)) for request in self.requests
        }
        outputs = {request.input: request.output or "" for request in self.requests}
        for path, result in run_on_cluster(scheduler, jobs):
            yield replace(result, input=path, output=outputs[path])


def _refuse_replacing(request: Request, read: set[str]) -> None:
    if os.path.realpath(request.output or "") in read:
        raise FmtError(f"the output {request.output} is an input, which is never changed; name another folder")


def _files_of(given: str, access: Access, passed_over: list[str]) -> list[str]:
    """A folder that is no checkpoint stands for the tensor files in it."""
    if paths.is_stream(given):
        raise FmtError(
            f"{flag('out_dir')} takes files and folders, and {given} is a pipe; convert it alone, with {flag('output')}"
        )
    if not os.path.isdir(given) or is_checkpoint(given):
        return [given]
    found: list[str] = []
    for name in sorted(os.listdir(given)):
        path = os.path.join(given, name)
        if name.startswith(".") or name.endswith(sidecar.SUFFIX):
            continue
        is_chosen = os.path.isfile(path) and (access.container or _holds_tensors(path))
        (found if is_chosen else passed_over).append(path)
    if not found:
        raise FmtError(f"{given} holds no tensor files; name the folder that they are in, or the files themselves")
    return found


def _holds_tensors(path: str) -> bool:
    if table.by_extension(path) or os.path.exists(path + sidecar.SUFFIX):
        return True
    file = File.open(path)
    return any(container.reader.recognises(file) for container in CONTAINERS)
