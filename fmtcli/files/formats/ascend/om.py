"""Ascend offline models, read only: the constants that the compiler ATC left in them, each with its layout."""

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.encodings.zip import is_zip
from fmtcli.text import flag

_SIGNATURE = b"IMOD\0\1\0\0"  # with the header's length, which is always 256


def _is_om2(file: File) -> bool:
    return is_zip(file) and file.name.lower().endswith((".om", ".om2"))


def recognises(file: File) -> bool:
    return file.read(0, len(_SIGNATURE)) == _SIGNATURE or _is_om2(file)


def read(file: File) -> Source:
    from fmtcli.files.formats.ascend import om_constants

    if _is_om2(file):
        raise FmtError(
            "this is an OM2 model, which fmtcli does not read; compile the model again as an ordinary .om file"
        )
    if not recognises(file):
        raise FmtError(
            f"the file has no offline model header; if it is raw data, give {flag('input_container', 'raw')}"
        )
    return om_constants.read(file)
