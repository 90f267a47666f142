"""Convert weights between tensor layouts, above all the blocked layouts of Ascend NPUs, and infer their shapes.

The names in `__all__` are public, and everything else is private. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fmtcli.api.arrays import convert
    from fmtcli.api.files import convert_file, diff_files, inspect_file
    from fmtcli.api.shapes import infer_shape, list_layouts, locate
    from fmtcli.errors import FmtError

__all__ = ["FmtError", "convert", "convert_file", "diff_files", "infer_shape", "inspect_file", "list_layouts", "locate"]
_HOMES = {
    "FmtError": "errors",
    "convert": "api.arrays",
    **dict.fromkeys(("convert_file", "diff_files", "inspect_file"), "api.files"),
    **dict.fromkeys(("infer_shape", "list_layouts", "locate"), "api.shapes"),
}

if not TYPE_CHECKING:  # a type checker would take this to mean that any name exists

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'fmtcli' has no attribute '{name}'")
        globals()[name] = getattr(import_module(f"fmtcli.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
