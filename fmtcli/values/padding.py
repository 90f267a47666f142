"""Where only options describe a packed tensor, wrong ones can fit its size, and take weights for padding."""

from fmtcli.engine.stream import nonzero_padding
from fmtcli.log import Log
from fmtcli.text import flag
from fmtcli.values.value import Stored, Value


def check_padding(value: Value, threads: int, log: Log) -> None:
    """Of each stored tensor that the value is made from."""
    for stored in value.walk():
        if not isinstance(stored, Stored) or stored.reading is None or stored.reading.is_recorded:
            continue
        if stored.packing.padding and nonzero_padding(stored.region(), stored.packing, threads)[0]:
            log.warn(
                "read without groups, its padding is not zero, so weights may have been lost; "
                f"if it was packed with groups, give {flag('groups')}"
                if stored.reading.assumes_ungrouped
                else f"its padding is not zero, and is not kept; if that is data, check {flag('origin_shape')} and C0",
                about=stored.tensor.name,
            )
