"""Where only options describe a packed tensor, wrong ones can fit its size, and take weights for padding."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fmtcli.engine.stream import nonzero_padding
from fmtcli.layouts.packing import Packing
from fmtcli.log import Log
from fmtcli.tensors.stored_shapes import Assumed
from fmtcli.text import flag
from fmtcli.values.value import Stored, Value


def check_padding(value: Value, threads: int, log: Log) -> None:
    """Of each stored tensor that the value is made from. Garbage, as in a buffer from a device, gets only a note."""
    for stored in value.walk():
        if not (isinstance(stored, Stored) and stored.reading and (assumed := stored.reading.assumed)):
            continue
        is_clean = partial(_is_clean, stored, assumed.stored is None, threads)
        if stored.packing.padding and not is_clean(stored.packing):
            refuse_clean_rival(assumed, is_clean)
            note = f"its padding is not zero; if that is data, check {flag('origin_shape')} and the layout's parameters"
            log.note(note, about=stored.tensor.name)


def refuse_clean_rival(assumed: Assumed, is_clean: Callable[[Packing], bool]) -> None:
    """For a tensor whose padding is not zero. `is_clean` says whether it would be so in another packing."""
    if rival := next(filter(is_clean, assumed.rivals), None):
        raise assumed.refusal(rival)


def _is_clean(stored: Stored, is_raw: bool, threads: int, packing: Packing) -> bool:
    tensor = replace(stored.tensor, shape=packing.shape) if is_raw else stored.tensor
    if tensor.nbytes != stored.tensor.nbytes:  # its rows would end within a holder
        return False
    return not nonzero_padding(stored.source.region(tensor), packing, threads)[0]
