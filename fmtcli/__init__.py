"""Convert weights between tensor layouts, above all the blocked layouts of Ascend NPUs, and infer their shapes.

The names in `__all__` are public, and everything else is private. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fmtcli.version import __version__ as __version__

if TYPE_CHECKING:
    from fmtcli.api.arrays import convert
    from fmtcli.api.comparing import assert_close, diff_arrays, diff_files
    from fmtcli.api.files import convert_file, convert_files, inspect_file, load
    from fmtcli.api.loading import load_all
    from fmtcli.api.shapes import infer_shape, list_layouts, locate
    from fmtcli.errors import FmtError
    from fmtcli.jobs.convert.report import ConvertResult, TensorResult
    from fmtcli.jobs.diff.report import DiffResult, Mismatch, TensorDiff
    from fmtcli.jobs.inspect import InspectResult, TensorInfo
    from fmtcli.layouts.descriptions import LayoutInfo
    from fmtcli.tensors.shapes import Location

__all__ = [
    "ConvertResult",
    "DiffResult",
    "FmtError",
    "InspectResult",
    "LayoutInfo",
    "Location",
    "Mismatch",
    "TensorDiff",
    "TensorInfo",
    "TensorResult",
    "assert_close",
    "convert",
    "convert_file",
    "convert_files",
    "diff_arrays",
    "diff_files",
    "infer_shape",
    "inspect_file",
    "list_layouts",
    "load",
    "load_all",
    "locate",
]
_NAMES_IN = {
    "api.arrays": "convert",
    "api.comparing": "assert_close diff_arrays diff_files",
    "api.files": "convert_file convert_files inspect_file load",
    "api.loading": "load_all",
    "api.shapes": "infer_shape list_layouts locate",
    "errors": "FmtError",
    "jobs.convert.report": "ConvertResult TensorResult",
    "jobs.diff.report": "DiffResult Mismatch TensorDiff",
    "jobs.inspect": "InspectResult TensorInfo",
    "layouts.descriptions": "LayoutInfo",
    "tensors.shapes": "Location",
}
_HOMES = {name: home for home, names in _NAMES_IN.items() for name in names.split()}

if not TYPE_CHECKING:  # a type checker would take this to mean that any name exists

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'fmtcli' has no attribute '{name}'")
        globals()[name] = getattr(import_module(f"fmtcli.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
