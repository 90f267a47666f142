"""What a path is, whatever the file holds."""

import os

STANDARD_STREAM = "-"
INDEX_SUFFIX = ".safetensors.index.json"


def split_extension(path: str) -> tuple[str, str]:
    """
    >>> split_extension("a/model.weights.h5"), split_extension("w.v2.npy")
    (('a/model', '.weights.h5'), ('w.v2', '.npy'))
    """
    keras = ".weights.h5"
    return (path[: -len(keras)], path[-len(keras) :]) if path.lower().endswith(keras) else os.path.splitext(path)


def stem(path: str) -> str:
    return split_extension(os.path.basename(path))[0]


def is_stream(path: str) -> bool:
    """Whether a path is a pipe or a device, which can be neither read by position nor replaced."""
    return path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def is_stdout(path: str) -> bool:
    return path in (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1")


def link_chain(path: str) -> list[str]:
    """The path of an existing file, and then what each symbolic link on the way to it points to."""
    chain = [path]
    while os.path.islink(chain[-1]):
        chain.append(os.path.join(os.path.realpath(os.path.dirname(chain[-1])), os.readlink(chain[-1])))
    return chain
