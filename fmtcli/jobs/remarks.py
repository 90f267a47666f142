"""Notes, warnings and errors that are about some tensors."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager

from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files.container import Source
from fmtcli.folding import fold_names
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag


class Remarks:
    """Notes or warnings. One that holds for many tensors is said once."""

    def __init__(self, general: Sequence[str] = ()) -> None:
        self.general = list(general)
        self._names: dict[str, list[str]] = defaultdict(list)

    def add(self, name: str, *remarks: str) -> None:
        for remark in dict.fromkeys(remarks):
            self._names[remark].append(name)

    def lines(self, with_names: bool) -> tuple[str, ...]:
        named = (
            f"{some_of(fold_names(names) if len(names) > 3 else names, 3)}: {text}" if with_names else text
            for text, names in self._names.items()
        )
        return (*self.general, *named)


class Log:
    """What a job has to tell beside its result."""

    def __init__(self, notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> None:
        self.notes, self.warnings = Remarks(notes), Remarks(warnings)

    def refuse_warnings(self, with_names: bool) -> None:
        """For --strict."""
        if warnings := self.warnings.lines(with_names):
            others = f" (and {counted(len(warnings) - 1, 'other warning')})" if warnings[1:] else ""
            raise FmtError(f"{flag('strict')} stops at a warning: {warnings[0]}{others}")


def about_tensor(source: Source, tensor: Tensor) -> AbstractContextManager[None]:
    return about(source.name if source.container.holds_one_tensor else f"{source.name}: tensor '{tensor.name}'")
