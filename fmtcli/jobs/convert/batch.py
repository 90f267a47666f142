"""--out-dir: converts many files, each on its own and under its own name."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from fmtcli import interrupts
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files import paths, sidecar, table
from fmtcli.files.container import Source
from fmtcli.files.opening import Access, open_source
from fmtcli.files.paths import is_checkpoint
from fmtcli.files.permissions import restrict, statuses_of
from fmtcli.files.table import CONTAINERS
from fmtcli.jobs.convert.plan import Plan, make_plan
from fmtcli.jobs.convert.ranks import has_rank
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.run import Progress, WouldStop, convert, preview
from fmtcli.text import flag


class Batch:
    """All inputs are planned when it is made, so that a refusal comes before anything is written."""

    def __init__(self, inputs: Sequence[str], folder: str, settings: Request) -> None:
        """`settings` is the request for each input, but for its input and output."""
        if not inputs or "" in (*inputs, folder):
            raise FmtError("a path is empty or missing; is a shell variable unset?")
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise FmtError(f"{flag('out_dir')} {folder} exists and is not a folder")
        if settings.ranks or any(map(has_rank, inputs)):
            raise FmtError(
                f"{flag('out_dir')} takes no ranks; convert one model, and name the output with {flag('output')}"
            )
        self.folder, self.settings = folder, settings
        self.requests: list[Request] = []
        self.previews: list[ConvertResult] = []
        self.stop: FmtError | None = None  # what a dry run has found
        passed_over: list[str] = []
        read: set[str] = set()
        idle: list[Mapping[str, str]] = []
        files = [(each, *found) for each in inputs for found in _files_of(each, settings.access, passed_over, folder)]
        for given, path, place in files:
            with open_source(path, settings.access) as source:
                request = replace(self._request(path, place, source), found_in=() if path == given else (given,))
                read.update(map(os.path.realpath, (path, *source.stamps)))
                _refuse_replacing(request, read)
                plan = make_plan(request, [source])
                idle.append(plan.idle)
                if plan.outputs:  # else all of its tensors are left out
                    self.previews.append(self._preview(plan))
                    self.requests.append(request)
        for key, message in idle[0].items():
            if all(key in other for other in idle):
                raise FmtError(f"in each input, {message}")
        if not self.requests:
            raise FmtError("every tensor is left out, so there is nothing to write")
        self._refuse_clashes(read)
        self.notes = (f"passed over, as they are no tensor files: {some_of(passed_over)}",) if passed_over else ()

    def _request(self, path: str, place: str, source: Source) -> Request:
        found, given = source.container, self.settings.container
        container = table.parse_container(given) if given else found.default_output
        output = os.path.join(self.folder, place, table.own_name(path, found, container))
        return replace(
            self.settings, input=path, output=output, container=container.name, scheduler=None, is_one_of_many=True
        )

    def _preview(self, plan: Plan) -> ConvertResult:
        try:
            return preview(plan, checks_output=os.path.isdir(os.path.dirname(plan.path)))
        except WouldStop as stop:
            assert stop.result
            self.stop = self.stop or FmtError(str(stop))
            return stop.result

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

    def refuse_if_it_would_stop(self) -> None:
        """For a dry run, once its plan is shown."""
        if self.stop:
            raise self.stop

    def _results(self, progress: Progress | None) -> Iterable[ConvertResult]:
        if self.settings.dry_run:
            return self.previews
        for request in self.requests:
            _make_folder(os.path.dirname(request.output or ""), os.path.dirname(request.input), request.found_in)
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
            yield replace(result, input=path, output=outputs[path], outputs=(outputs[path],))


def _make_folder(folder: str, original: str, found_in: Sequence[str]) -> None:
    """One that stands for a folder of the input is no more open than that."""
    if os.path.isdir(folder):
        return
    if found_in and not os.path.samefile(original, found_in[0]):
        _make_folder(os.path.dirname(folder), os.path.dirname(original), found_in)
    with system_errors(f"make the folder {folder}"):
        os.makedirs(folder, exist_ok=True)
        restrict(folder, statuses_of([original] if found_in else []))


def _refuse_replacing(request: Request, read: set[str]) -> None:
    if os.path.realpath(request.output or "") in read:
        raise FmtError(f"the output {request.output} is an input, which is never changed; name another folder")


def _files_of(given: str, access: Access, passed_over: list[str], out_dir: str) -> list[tuple[str, str]]:
    """A folder that is no checkpoint stands for the tensor files and checkpoints in it, each with its subfolder."""
    if paths.is_stream(given):
        raise FmtError(
            f"{flag('out_dir')} takes files and folders, and {given} is a pipe; convert it alone, with {flag('output')}"
        )
    if not os.path.isdir(given) or is_checkpoint(given):
        return [(given, "")]

    def within(folder: str, place: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        with system_errors(f"list {folder}"):
            names = sorted(os.listdir(folder))
        for name in names:
            path = os.path.join(folder, name)
            if name.startswith((".", "__MACOSX")) or name.endswith(sidecar.SUFFIX) or os.path.realpath(path) in above:
                continue  # `above` has the output's folder, and those to which a link would lead round
            if os.path.isdir(path) and not is_checkpoint(path):
                yield from within(path, os.path.join(place, name), (*above, os.path.realpath(path)))
            elif os.path.isdir(path) or (os.path.isfile(path) and (access.container or _holds_tensors(path))):
                yield path, place
            else:
                passed_over.append(path)

    found = list(within(given, "", (os.path.realpath(given), os.path.realpath(out_dir))))
    if not found:
        raise FmtError(f"{given} holds no tensor files; name the folder that they are in, or the files themselves")
    return found


def _holds_tensors(path: str) -> bool:
    if table.by_extension(path) or os.path.exists(path + sidecar.SUFFIX):
        return True
    file = File.open(path)
    return any(container.reader.recognises(file) for container in CONTAINERS)
