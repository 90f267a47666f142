"""Reading the small text files that people type."""

from typing import BinaryIO

from fmtcli.errors import FmtError
from fmtcli.limits import MAX_TYPED_BYTES


def read_typed(stream: BinaryIO, errors: str = "strict") -> str:
    data = stream.read(MAX_TYPED_BYTES + 1)
    if len(data) > MAX_TYPED_BYTES:
        raise FmtError(f"the text is past the limit of {MAX_TYPED_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise FmtError(f"the text is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
