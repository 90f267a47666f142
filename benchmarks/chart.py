"""Draws the main in-memory ratios."""

import numpy as np


def draw(main, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for ratios in main.values() for name, _ in ratios))
    figure = Figure(figsize=(8, 7.5), layout="constrained")
    axes, places, most = figure.subplots(), np.arange(len(main)), 8
    for number, name in enumerate(names):
        ratios = [each.get((name, 2), np.nan) for each in main.values()]
        bars = axes.barh(places + number * 0.18, np.minimum(ratios, most), 0.17, label=name)
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], fontsize=7, padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places + 0.09 * (len(names) - 1), list(main))
    axes.set(xlim=(0, most + 0.7), xlabel=f"Time as a multiple of ndarray.copy; bars stop at {most}")
    axes.invert_yaxis()
    figure.suptitle("float16 in memory on two threads (shorter is faster)")
    figure.legend(loc="outside lower center", ncols=len(names))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fmtcli"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
