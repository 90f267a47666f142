"""Puts measured figures into docs/performance.md, and the main ones of those into the README."""

import re
import textwrap


def between_markers(text, marker, new):
    return re.sub(f"(?s)(?<=<!-- {marker} -->\n).*?(?=\n<!-- end -->)", lambda _: new, text)


def rows_of(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| ")]


def with_figures(page, part, printed):
    """The page chooses its cases: a row that names this part gets the first figures of its job."""
    if part == "memory":
        return between_markers(page, "means", printed.split("\n\n")[0])
    measured = {job: figures[:3] for job, *figures in rows_of(printed)}

    def renewed(row):
        return f"| `{part}` | {' | '.join([row[1], *measured[row[1]]])} |" if row[1] in measured else row[0]

    return re.sub(rf"(?m)^\| `{part}` \| ([^|]+) \|.*", renewed, page)


def span(ratios):
    return " to ".join(dict.fromkeys(f"{ratio:.1f}" for ratio in (min(ratios), max(ratios))))


def with_headlines(readme, page):
    rows = rows_of(page)
    means = [float(row[1].split()[-1]) for row in rows if row[0] in ("int8", "float16", "float32")]
    cases = {row[1]: [float(cell) for cell in row[2:]] for row in rows if re.fullmatch(r"`\w+`", row[0]) and row[3:]}
    files = [ratio for job, (_, ratio, _) in cases.items() if job.startswith("1 GiB")]
    (_, fp8, fp8_peak), (_, peer, _) = cases["Block FP8"], cases["Block FP8: compressed-tensors' `convert_checkpoint`"]
    text = (
        f"On two cores, a conversion in memory takes {span(means)} times as long as `ndarray.copy`, depending on the "
        f"dtype. With `--no-sync`, a 1 GiB file takes {span(files)} times as long as `cp`. An FP8 model goes to "
        f"bfloat16 in {fp8:.1f} times the time of `cp`, which is {peer / fp8:.0f} times as fast as compressed-tensors, "
        f"and needs {fp8_peak:.0f} MiB. Memory does not grow with the size of a tensor."
    )
    return between_markers(readme, "speed", textwrap.fill(text, 120))
