"""Plans a file's conversion from headers alone, so that every refusal comes before the first byte is written."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from fmtcli.dtypes import opaque
from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files import naming
from fmtcli.files.container import Source, Tensor
from fmtcli.files.opening import container_module
from fmtcli.jobs.convert.choosing import NameFilter, as_patterns, choose, matching
from fmtcli.jobs.convert.rules import read_rules
from fmtcli.tensors.conversion import Conversion, plan_conversion
from fmtcli.tensors.identify import read_as, require_readable, require_sound_record
from fmtcli.tensors.options import Options, parse_options, tensor_options


@dataclass(frozen=True)
class Request:
    """Everything that `convert` is told."""

    input: str
    output: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # about tensors; parsed late, as rules build on them
    container: str | None = None
    input_container: str | None = None
    names: NameFilter = field(default_factory=NameFilter)
    drop: Sequence[str] = ()
    rules: str | None = None
    ignore_record: bool = False
    no_record: bool = False
    force: bool = False
    add_to: bool = False
    verify: bool = False
    dry_run: bool = False
    threads: int | None = None
    no_sync: bool = False
    scheduler: str | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Request":
        """From the arguments of the command, or of `convert_file`."""
        same: dict[str, Any] = {name: given[name] for name in cls.__dataclass_fields__ if name in given}
        paths = {name: os.fsdecode(given[name]) for name in ("input", "output", "rules") if given[name] is not None}
        if "" in paths.values():
            raise FmtError("a path is empty; is a shell variable unset?")
        same.update(paths, drop=as_patterns(given["drop"]))
        return cls(**same, options=tensor_options(given), names=NameFilter.of(given))


class Item(NamedTuple):
    before: Tensor
    after: Tensor
    conversion: Conversion | None = None  # None copies it

    @property
    def casts(self) -> bool:
        return self.before.dtype != self.after.dtype


class Remarks:
    """Notes or warnings. One that holds for many tensors is said once."""

    def __init__(self, general: Sequence[str] = ()) -> None:
        self.general = list(general)
        self._names: dict[str, list[str]] = defaultdict(list)

    def add(self, name: str, *remarks: str) -> None:
        for remark in dict.fromkeys(remarks):
            self._names[remark].append(name)

    def lines(self, with_names: bool) -> tuple[str, ...]:
        named = (f"{some_of(names, 3)}: {text}" if with_names else text for text, names in self._names.items())
        return (*self.general, *named)


@dataclass
class Plan:
    request: Request
    options: Options  # the command's own, which a rule may override
    source: Source
    output: str
    container: str
    items: list[Item]
    notes: Remarks
    warnings: Remarks

    @cached_property
    def dtype_names_opaque(self) -> bool:
        """Whether --dtype fits tensors that lack a type. It then leaves those alone that have one."""
        given = self.options.dtype
        return given is not None and any(each.dtype == opaque(given.itemsize) for each in self.source.tensors)


def about_tensor(source: Source, tensor: Tensor) -> AbstractContextManager[None]:
    return about(
        source.name if source.container in naming.HOLD_ONE_TENSOR else f"{source.name}: tensor '{tensor.name}'"
    )


def _converted(tensor: Tensor, options: Options, plan: Plan) -> Item:
    if plan.request.ignore_record:
        tensor = tensor.without_record()
    require_readable(tensor)
    conversion = plan_conversion(tensor, options)
    source, target = conversion.source, conversion.target
    if source.dtype.is_sub_byte and options.changes_tensors:
        raise FmtError(
            f"{source.dtype.name} packs several elements in a byte, in an order that producers disagree on; "
            "convert the bytes that hold them, as uint8"
        )
    plan.notes.add(tensor.name, *source.notes, *conversion.notes)
    plan.warnings.add(tensor.name, *source.warnings)
    if source.dtype.is_integer and not conversion.out_dtype.is_integer and len(plan.source.tensors) > 1:
        plan.warnings.add(tensor.name, f"--cast turns its {source.dtype.name} values into floats; --exclude spares it")
    before = source.applied_to(tensor)
    is_unchanged = not conversion.steps and target.is_as_is and source.packing.is_as_is and not conversion.casts
    after = replace(
        before,
        dtype=conversion.out_dtype,
        shape=target.shape,
        record=None if plan.request.no_record else conversion.record,
        axes_before=None if is_unchanged or not options.changes_tensors else conversion.axes_before,
    )
    is_copy = not options.changes_tensors or (
        is_unchanged and options.restore and source.history.layout is source.packing.layout
    )
    return Item(before, after, None if is_copy else conversion)


def _copied(tensor: Tensor, plan: Plan) -> Item:
    options = plan.options
    if tensor.record_fault and not (plan.request.ignore_record or plan.source.container == "dump"):
        require_sound_record(tensor)
    if options.dtype and tensor.dtype.kind == "opaque" and tensor.dtype.bits == options.dtype.bits:
        tensor = replace(tensor, dtype=options.dtype)
    record = None if plan.request.no_record else tensor.record
    if record and record.history is None:  # a dump's header, which becomes a record only if it is complete
        try:
            record = read_as(tensor, Options(origin=None if record.origin else options.origin)).record
        except FmtError as error:
            record = None
            plan.warnings.add(tensor.name, f"it is copied without its layout, as {error}")
    return Item(tensor, replace(tensor, record=record))


def _item(tensor: Tensor, own: Options | None, plan: Plan) -> Item:
    """`own` are the tensor's options, if it is chosen."""
    with about_tensor(plan.source, tensor):
        if len(plan.source.tensors) == 1:
            is_described = tensor.headerless or plan.options != Options()
        else:
            if own and own.dtype == plan.options.dtype and plan.dtype_names_opaque and tensor.dtype.kind != "opaque":
                own = replace(own, dtype=None)
            is_described = bool(own and own.dtype and own.dtype.bits == tensor.dtype.bits and tensor.dtype.is_integer)
        if own and (own.changes_tensors or is_described):
            return _converted(tensor, own, plan)
        if tensor.dtype.is_sub_byte and plan.options.changes_tensors:
            plan.notes.add(tensor.name, f"{tensor.dtype.name} is narrower than a byte, so it is copied untouched")
        return _copied(tensor, plan)


def _destination(request: Request, source: Source, chosen: dict[str, Options]) -> tuple[str, str]:
    container = request.container and naming.parse_container(request.container)
    output = request.output
    if output is None and naming.is_stream(request.input):
        output = naming.STANDARD_STREAM
    if output is not None:
        container = container or naming.output_container(output, request.input, source.container)
        if container == "sharded" and output.endswith(naming.INDEX_SUFFIX):
            output = os.path.dirname(output) or os.curdir
        return output, container
    words = {
        "origin" if options.restore else options.dst.layout.name if options.dst else "converted"
        for options in chosen.values()
    }
    container = container or ("npz" if source.container == "dump" else source.container)
    word = words.pop() if len(words) == 1 else "converted"
    return naming.default_output(request.input, source.container, container, word), container


def _refuse_what_cannot_be_held(plan: Plan) -> None:
    written = [item.after for item in plan.items]
    objections = list(container_module(plan.container).objections(written, plan.source))
    if not plan.container == plan.source.container == "hdf5":  # which copies such datasets without reading them
        objections = [(tensor, tensor.unreadable) for tensor in written if tensor.unreadable] + objections
    if objections:
        (tensor, cause), names = objections[0], list(dict.fromkeys(tensor.name for tensor, _ in objections))
        others = f" (nor {some_of(names[1:])})" if names[1:] else ""
        mend = "; choose another container" + (", or leave it out with --drop" if len(written) > 1 else "")
        mend = "" if "--dtype" in cause else mend
        raise FmtError(
            f"{plan.source.name}: cannot write tensor '{tensor.name}'{others} as {plan.container}: {cause}{mend}"
        )


def _tell_of_losses(plan: Plan) -> None:
    source = plan.source
    is_same_kind = source.container == plan.container or {source.container, plan.container} == {
        "safetensors",
        "sharded",
    }
    lost = source.lost + ([] if is_same_kind else source.extras)
    lost += [] if plan.container == "sharded" else source.folder_extras
    is_extract = len(source.tensors) > 1 and plan.container in naming.HOLD_ONE_TENSOR  # which leaves the rest anyway
    (plan.notes if is_extract else plan.warnings).general += [f"the output does not keep {what}" for what in lost]


def make_plan(request: Request, source: Source) -> Plan:
    options = parse_options(**request.options)
    rules = read_rules(request.rules, request.options) if request.rules else []
    if not (options.changes_tensors or rules or request.output or request.container):
        raise FmtError("nothing to do; name a layout with --to, or another container with -o")
    warnings = Remarks()
    with about(source.name):
        dropped = matching(source.tensors, request.drop, "--drop", warnings.general)
        tensors = [tensor for tensor in source.tensors if tensor.name not in dropped]
        seen = [each.without_record() for each in tensors] if request.ignore_record else tensors
        chosen = choose(seen, request.names, options, rules, warnings.general)
    output, container = _destination(request, source, chosen)
    plan = Plan(request, options, source, output, container, [], Remarks(source.notes), warnings)
    if dropped:
        plan.notes.general.append(f"left out, as --drop asks: {some_of(sorted(dropped))}")
    if container in naming.HOLD_ONE_TENSOR:
        if len(chosen) != 1:
            raise FmtError(
                f"{output} can hold one tensor, and {source.name} has {counted(len(chosen), 'tensor')} to put in it"
                + (f" ({some_of(list(chosen), 3)}); choose one with --tensor" if chosen else "")
            )
        tensors = [tensor for tensor in tensors if tensor.name in chosen]
    plan.items = [_item(tensor, chosen.get(tensor.name), plan) for tensor in tensors]
    _refuse_what_cannot_be_held(plan)
    _tell_of_losses(plan)
    return plan
