"""Turns each tensor of a file into what will be written for it, and finds the options that acted on none."""

from collections import defaultdict
from dataclasses import replace

from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.jobs.convert.choosing import Choice
from fmtcli.jobs.convert.plan import Input, Item
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Rule
from fmtcli.jobs.fitting import misfit
from fmtcli.jobs.remarks import Log, about_tensor
from fmtcli.tensors.conversion import plan_data
from fmtcli.tensors.identify import Claim, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Label, Record, Tensor


def plan_items(
    tensors: list[Tensor], chosen: dict[str, Choice], request: Request, source: Source, log: Log
) -> tuple[Item, ...]:
    planner = _Planner(request, source, log)
    items = []
    for tensor in tensors:
        with about_tensor(source, tensor):
            items.append(planner.item(tensor, chosen.get(tensor.name)))
    log.warnings.general += request.options.ignored(set().union(*planner.used.values()))
    for rule, used in planner.used.items():
        if rule:
            log.warnings.general += [f"{rule}: {remark}" for remark in rule.own.ignored(used)]
    return tuple(items)


class _Planner:
    def __init__(self, request: Request, source: Source, log: Log) -> None:
        self.request, self.source, self.log = request, source, log
        self.used: dict[Rule | None, set[str]] = defaultdict(set)  # the options that have acted

    def item(self, tensor: Tensor, choice: Choice | None) -> Item:
        if choice and (choice.options.changes_tensors or self._describes(choice.options, tensor)):
            return self._converted(tensor, choice)
        if tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow and self.request.options.changes_tensors:
            self.log.notes.add(
                tensor.name, f"{tensor.dtype.name} has no agreed order of bits, so it is copied untouched"
            )
        return self._copied(tensor)

    def _describes(self, options: Options, tensor: Tensor) -> bool:
        """Whether options that change no tensor say what this one is."""
        if len(self.source.tensors) == 1:
            return tensor.headerless or bool(options.values)
        is_described = options.src or options.dtype or options.shape is not None
        return bool(is_described) and not tensor.unreadable and not misfit(tensor, options)

    def _converted(self, tensor: Tensor, choice: Choice) -> Item:
        options, notes, warnings = choice.options, self.log.notes, self.log.warnings
        if self.request.access.ignore_record:
            tensor = tensor.without_record()
        tensor.require_readable()
        conversion = plan_data(tensor, options)
        source = conversion.source
        if source.dtype.is_sub_byte and not source.dtype.is_narrow and options.changes_tensors:
            raise FmtError(
                f"{source.dtype.name} packs several elements in a byte, in an order that producers disagree on; "
                "convert the bytes that hold them, as uint8"
            )
        self.used[choice.rule] |= conversion.used
        notes.add(tensor.name, *conversion.notes)
        warnings.add(tensor.name, *conversion.warnings)
        if source.dtype.is_integer and not conversion.out_dtype.is_integer and len(self.source.tensors) > 1:
            warnings.add(tensor.name, f"--cast turns its {source.dtype.name} values into floats; --exclude spares it")
        before = source.applied_to(tensor)
        keeps_data = conversion.keeps_data or not options.changes_tensors
        output = replace(
            before,
            dtype=conversion.out_dtype,
            shape=conversion.target.shape,
            record=None if self.request.no_record else conversion.record,
            made_from=(tensor.name,),
            axes_before=None if keeps_data else conversion.axes_before,
        )
        undoes_nothing = options.restore and keeps_data and source.record.history.layout == source.packing.layout
        is_copy = undoes_nothing or not options.changes_tensors
        return Item(output, (Input(before, None if is_copy else conversion),))

    def _copied(self, tensor: Tensor) -> Item:
        dtype = self.request.options.dtype
        # A fault in another program's header is not ours to keep.
        if self.source.container.writer and not self.request.access.ignore_record:
            tensor.require_sound_record()
        if dtype and tensor.dtype.kind == "opaque" and tensor.dtype.bits == dtype.bits:
            tensor = replace(tensor, dtype=dtype)
            self.used[None].add("dtype")
        record = None if self.request.no_record else self._lasting_record(tensor)
        return Item(replace(tensor, record=record, made_from=(tensor.name,)), (Input(tensor),))

    def _lasting_record(self, tensor: Tensor) -> Record | None:
        """Another program's label becomes a record only if it is complete."""
        if not isinstance(tensor.record, Label):
            return tensor.record
        origin = None if tensor.record.origin else self.request.options.origin
        if origin:
            self.used[None].add("origin")
        try:
            return identify(tensor, Claim(origin=origin)).record
        except FmtError as error:
            self.log.warnings.add(tensor.name, f"it is copied without its layout, as {error}")
            return None
