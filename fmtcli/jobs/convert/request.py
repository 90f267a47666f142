"""Everything that `convert` is told."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fmtcli.errors import FmtError
from fmtcli.files.opening import Access
from fmtcli.jobs.names import NameFilter
from fmtcli.tensors.options import Options


@dataclass(frozen=True)
class Request:
    input: str
    output: str | None
    options: Options  # the command's own, which a rule may override
    access: Access = field(default_factory=Access)
    container: str | None = None
    names: NameFilter = field(default_factory=NameFilter)
    drop: Sequence[str] = ()
    rules: str | None = None
    no_record: bool = False
    force: bool = False
    add_to: bool = False
    verify: bool = False
    dry_run: bool = False
    threads: int | None = None
    no_sync: bool = False
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if "" in (self.input, self.output, self.rules):
            raise FmtError("a path is empty; is a shell variable unset?")
