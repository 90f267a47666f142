"""Draws what `diff` found: where the worst tensor is wrong, and the error of each tensor in order."""

import io
import textwrap
import warnings
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, MultipleLocator

from fmtcli.columns import printable
from fmtcli.errors import counted
from fmtcli.jobs.diff.comparing import Plane, slices
from fmtcli.jobs.diff.places import KINDS, Panel, Places
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.diff.wording import Findings
from fmtcli.text import spelt

_COLOURS = ("#000000", "#0072b2", "#d55e00")  # of the kinds; colour-blind eyes can tell them apart
_RIGHT, _GREY = "#f4f4f4", "#8a8a8a"
_WIDTH, _DOTS = 11, 100  # inches, and dots to an inch
_MOST_GRID_LINES, _MOST_RINGED = 64, 8
_LONGEST_NAME = 90
_AS_TYPED: dict[str, Any] = {"parse_math": False}  # a name may hold dollar signs


def _name(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else "..." + name[-_LONGEST_NAME:]


def png_of(findings: Findings) -> bytes:
    tensors, worst = findings.result.tensors, findings.worst
    rows = {"places": 5.5} if worst else {}
    if len(tensors) > 1 or not worst:
        rows["errors"] = 3.2
    # The user's own style might send names through TeX.
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(_WIDTH, sum(rows.values())), dpi=_DOTS, layout="constrained")
        parts = figure.subfigures(len(rows), squeeze=False, height_ratios=list(rows.values()))[:, 0]
        if worst:
            _draw_places(parts[0], worst)
        if "errors" in rows:
            _draw_errors(parts[-1].subplots(), findings)
        stream = io.BytesIO()
        figure.savefig(stream, format="png", metadata={"Software": None})
    return stream.getvalue()


def _draw_places(part: Any, worst: Places) -> None:
    found, panels = worst.found, worst.panels
    lines = [_name(found.name), f"{found.mismatches:,} of {counted(found.elements or 0, 'element')} differ"]
    lines += textwrap.wrap(f"hint: {printable(spelt(found.hint))}", 130) if found.hint else []
    part.suptitle("\n".join(lines), fontsize=10, **_AS_TYPED)
    for axes, panel in zip(part.subplots(1, len(panels), squeeze=False)[0], panels):
        _draw_panel(axes, panel, worst.plane)
        cell = " by ".join(str(size) for size, axis in zip(panel.cell, worst.plane.axes) if axis is not None)
        title = f"the whole tensor; a cell is {cell}" if panel is panels[0] else f"close-up of {slices(panel.spans)}"
        axes.set_title(title, fontsize=10)
    totals = panels[0].counts.sum(axis=(1, 2))
    legend = [Patch(color=colour, label=f"A is {kind}: {n:,}") for colour, kind, n in zip(_COLOURS, KINDS, totals)]
    legend.append(Patch(facecolor=_RIGHT, edgecolor=_GREY, label="right"))
    part.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)


def _draw_panel(axes: Axes, panel: Panel, plane: Plane) -> None:
    """A cell with any wrong element is coloured: as NaN if it has one, and else as most of them."""
    counts = panel.counts
    kinds = np.ma.masked_array(np.where(counts[0], 0, counts.argmax(axis=0)), ~counts.any(axis=0))
    spans = [(0, 0) if axis is None else panel.spans[axis] for axis in plane.axes]
    down, across = (
        np.append(np.arange(first, last + 1, cell), last + 1) for (first, last), cell in zip(spans, panel.cell)
    )
    axes.set_facecolor(_RIGHT)
    axes.pcolormesh(across, down, kinds, cmap=ListedColormap(list(_COLOURS)), vmin=0, vmax=len(KINDS) - 1)
    for colour, own in zip(_COLOURS, counts):
        for row, column in np.argwhere(own) if np.count_nonzero(own) <= _MOST_RINGED and own.size > 1000 else ():
            middle = across[column : column + 2].mean(), down[row : row + 2].mean()
            axes.plot(*middle, "o", ms=16, mfc="none", mec=colour, clip_on=False)
    axes.set(xlim=(across[0], across[-1]), ylim=(down[-1], down[0]), axisbelow=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_position(("outward", 3))  # they would cover the outermost cells
    for line, axis, (first, last) in zip((axes.yaxis, axes.xaxis), plane.axes, spans):
        if axis is None:
            line.set_visible(False)
            continue
        size, tile = last + 1 - first, plane.tiles.get(axis)
        step = tile if tile and tile < size else 1
        line.set_major_locator(MultipleLocator(step << (size // step // 8).bit_length()))
        line.set_major_formatter("{x:.0f}")
        label = plane.name_of(axis)
        if tile:
            skipped = 1 << (size // tile // _MOST_GRID_LINES).bit_length()
            line.set_minor_locator(MultipleLocator(tile * skipped))
            line.grid(which="both", color=_GREY, linewidth=0.4, alpha=0.6)
            label += f", in tiles of {tile}" + (f" (a line for every {skipped})" if skipped > 1 else "")
        line.set_label_text(label)


def _draw_errors(axes: Axes, findings: Findings) -> None:
    """On a logarithmic axis, with no error at its foot and no figure at its head."""
    tensors = findings.result.tensors
    errors = [float(np.clip(each.relative_l2, 1e-30, 1e30)) for each in tensors if each.relative_l2]
    foot, head = min(errors, default=1e-3) / 30, max(errors, default=1.0) * 30

    def height(tensor: TensorDiff) -> float:
        if tensor.not_finite or not (tensor.equal or tensor.relative_l2 is not None):
            return head
        return min(max(tensor.relative_l2 or 0, foot), head)

    groups = (
        ("equal", _GREY, ".", [each.equal for each in tensors]),
        ("differs", _COLOURS[2], "o", [not each.equal and height(each) < head for each in tensors]),
        ("NaN, or no figure", _COLOURS[0], "x", [not each.equal and height(each) == head for each in tensors]),
    )
    heights = np.array([height(each) for each in tensors])
    for label, colour, marker, is_in in groups:
        if any(is_in):
            axes.plot(np.flatnonzero(is_in), heights[is_in], marker, color=colour, ms=5, label=label)
    axes.set(yscale="log", ylim=(foot / 3, head * 3), ylabel="relative L2 error")
    decades = np.arange(np.ceil(np.log10(foot * 3)), np.log10(head / 3))
    ticks = 10 ** decades[:: 1 + decades.size // 6]
    axes.set_yticks([foot, *ticks], ["0", *(f"{each:g}" for each in ticks)])
    axes.minorticks_off()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel(f"tensors, in the order of {'execution' if findings.is_in_time_order else 'the files'}")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    lines = ["equal"]
    if (first := next((number for number, each in enumerate(tensors) if not each.equal), None)) is not None:
        axes.axvline(first, color=_COLOURS[2], linewidth=0.8, linestyle="--")
        lines = [f"first to differ: {_name(tensors[first].name)}"]
    lines += [f"{fault.heading}: {_name(fault.operator)}" for fault in findings.faults]
    axes.set_title("\n".join(lines), fontsize=10, **_AS_TYPED)
