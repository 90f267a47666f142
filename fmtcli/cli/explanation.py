"""The words that go with an inferred shape."""

from fmtcli.cli import terminal, wording
from fmtcli.index.sizes import Shape, show
from fmtcli.layouts.describing import filled_in, padding_causes
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.shape_report import ShapeReport, with_named_axes


def facts(
    conversion: Conversion, report: ShapeReport, assumes_dtype: bool, common_only: bool = False
) -> list[tuple[str, str]]:
    """`common_only` leaves out what differs from one shape to the next."""
    rows = [("dtype", report.dtype + (" (assumed; --dtype changes it)" if assumes_dtype else ""))]
    if report.formula:
        rows.append(("formula", f"{report.dst} is {report.formula}"))
    if report.c0:
        rows.append(("C0", f"{report.c0}, {conversion.c0_source}"))
    if common_only:
        return rows
    packing = conversion.target
    if (report.groups or 1) > 1:
        merged_groups, channel_blocks = packing.quantities.get("G"), packing.quantities.get("C1")
        rows.append(("groups", wording.groups(report.groups, report.enlarge, merged_groups, channel_blocks)))
    if report.held_shape is not None:
        rows.append(("held as", f"{show(report.held_shape)} {report.holder}"))
    if report.bytes is not None:
        rows.append(("size", wording.size_and_padding(report.bytes, report.padding_bytes or 0)))
    return [("from", f"{report.origin} {show(report.shape)}"), ("to", f"{report.dst} {show(report.out_shape)}"), *rows]


def _axis_map(axes: tuple[Shape, ...]) -> str:
    return " ".join(f"[{show(each)}]" for each in axes)


def lines(conversion: Conversion, report: ShapeReport) -> list[str]:
    """For --explain."""
    packing = with_named_axes(conversion)
    causes = [f"{cause}: {factor:.2f} times the size" for cause, factor in padding_causes(packing)]
    sections = {
        "expanded": [show(report.expanded)] if report.expanded != report.shape else [],
        "formula": filled_in(packing),
        "padding": causes or ["unknown" if report.padding_bytes is None else "none"],
        "aligned": ["not a multiple for each axis" if report.aligned is None else show(report.aligned)],
        "src_to_dst": [_axis_map(report.src_to_dst)],
        "dst_to_src": [_axis_map(report.dst_to_src)],
    }
    rows = [
        ("", "" if number else label, line)
        for label, section in sections.items()
        for number, line in enumerate(section)
    ]
    return terminal.columns(rows)
