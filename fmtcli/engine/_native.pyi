"""The C extension, built from `c/`. Each function raises ValueError rather than leave its buffers."""

from fmtcli.engine.kernel import Bytes

def copy(
    loops: bytes, itemsize: int, source: Bytes, source_at: int, target: Bytes, target_at: int, first: int, stop: int, /
) -> None:
    """Move the planes `first` to `stop` of a nest, whose `loops` are packed as `Loop` in `c/native.h`."""
