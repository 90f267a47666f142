"""What file names say: containers by extension, and the default name of an output."""

import os

from fmtcli.errors import FmtError, suggestion

STANDARD_STREAM = "-"
INDEX_SUFFIX = ".safetensors.index.json"
BY_EXTENSION = {
    ".npy": "npy",
    ".npz": "npz",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".safetensors": "safetensors",
    ".bin": "raw",
    ".raw": "raw",
}
WRITABLE = ("npy", "npz", "hdf5", "safetensors", "raw", "sharded")
HOLD_ONE_TENSOR = ("npy", "raw")


def split_extension(path: str) -> tuple[str, str]:
    """
    >>> split_extension("a/model.weights.h5"), split_extension("w.v2.npy")
    (('a/model', '.weights.h5'), ('w.v2', '.npy'))
    """
    keras = ".weights.h5"
    return (path[: -len(keras)], path[-len(keras) :]) if path.lower().endswith(keras) else os.path.splitext(path)


def stem(path: str) -> str:
    return split_extension(os.path.basename(path))[0]


def by_extension(path: str) -> str | None:
    return BY_EXTENSION.get(os.path.splitext(path)[1].lower())


def parse_container(word: str, known: tuple[str, ...] = WRITABLE) -> str:
    bare = word.strip().lower().removeprefix(".")
    container = BY_EXTENSION.get("." + bare, bare)
    if container not in known:
        raise FmtError(f"unknown container '{word}'{suggestion(bare, known)}; give one of {', '.join(known)}")
    return container


def default_output(path: str, found: str, container: str, word: str) -> str:
    """The input's name with a word inserted. `found` is the input's container, and `container` the output's."""
    if found == "sharded":
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        base = os.path.normpath(folder)
        base, extension = os.path.abspath(base) if os.path.basename(base) in (".", "..") else base, ""
    elif found == "dump":
        base, extension = path, ""
    else:
        base, extension = split_extension(path)
    if container != found or by_extension("name" + extension) not in (None, container):
        extension = next((suffix for suffix, name in BY_EXTENSION.items() if name == container), "")
    return f"{base}.{word}{extension}"


def output_container(output: str, path: str, found: str) -> str:
    """The container that an output's name asks for, given the input's path and container."""
    same = "npz" if found == "dump" else found
    if output.endswith((os.sep, INDEX_SUFFIX)):
        return "sharded"
    if by_extension(output) and not os.path.isdir(output):
        return BY_EXTENSION[os.path.splitext(output)[1].lower()]
    if is_stream(output) or is_stdout(output):
        return "safetensors" if same == "sharded" else same
    if same == "sharded" or (found != "dump" and os.path.splitext(output)[1] == os.path.splitext(path)[1]):
        return same
    if os.path.isdir(output):
        raise FmtError(f"{output} is a folder; name a file in it, or add --container sharded for a checkpoint")
    raise FmtError(f"cannot tell the container of {output}; end it in {', '.join(BY_EXTENSION)}, or give --container")


def is_stream(path: str) -> bool:
    """Whether a path is a pipe or a device, which can be neither read by position nor replaced."""
    return path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def is_stdout(path: str) -> bool:
    return path in (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1")
