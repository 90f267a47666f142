"""Phrases that several summaries share."""

from fmtcli.cli import terminal
from fmtcli.errors import counted


def groups(count: int | None, enlarge: int | None, merged: int | None, blocks: int | None) -> str:
    if not (enlarge and merged and blocks) or min(merged, blocks) < 0:
        return str(count)
    return f"{count}; enlarge factor {enlarge}, {counted(merged, 'merged group')}, {counted(blocks, 'channel block')}"


def size_and_padding(total: int, padding: int | None) -> str:
    size = f"{total:,} bytes" + (f" ({terminal.size(total)})" if total >= 2**20 else "")
    if padding:
        return f"{size}, of which {padding:,} ({terminal.share(padding, total)}) are padding"
    return size if padding is None else f"{size}, no padding"
