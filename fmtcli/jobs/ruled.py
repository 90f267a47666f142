"""A source as rules would leave it, for the jobs that read values. Nothing is written."""

from copy import copy
from dataclasses import replace

from fmtcli.engine.regions import Region
from fmtcli.files.container import Source
from fmtcli.jobs.convert.plan import items_by_rules
from fmtcli.layouts.packing import unpacked
from fmtcli.log import Log
from fmtcli.tensors.tensor import Record, Tensor
from fmtcli.values.schemes.model import Evaluated
from fmtcli.values.value import Item, Stored


def ruled(source: Source, rules: object, ignore_record: bool) -> Source:
    """Its tensors have no past: neither their first names nor the rules' steps can be undone."""
    planned = copy(source)
    planned.log = Log()  # its notes are about an output
    items = items_by_rules(planned, rules, ignore_record)
    source.log.warn(*planned.log.warnings())
    stored_names = {item.tensor.name: item.value.tensor.name for item in items if isinstance(item.value, Stored)}

    def region(tensor: Tensor) -> Region:
        return source.held_region(replace(tensor, name=stored_names[tensor.name]))

    view = Source(source.name, list(map(_header, items)), region, source.log, check_data=source.check_data)
    view.container, view.other_tensor_files = source.container, source.other_tensor_files
    return view


def _header(item: Item) -> Tensor:
    if not item.is_made:
        return replace(item.tensor, first_name=None)
    packing, value, record = item.packing, item.value, item.tensor.own_record
    plain = unpacked(packing.origin, value.shape, packing.parameters.reshape_type)
    lasting = record.parameters if record else packing.parameters
    return Evaluated(item.tensor.name, value.dtype, value.shape, Record.of(plain, lasting), value=value)
