"""The containers, and what file names say of them: extensions, and the default name of an output.

Every job imports this table, so a module imports a slow library only when it needs it.
"""

import os

from fmtcli.dtypes import DTYPES, E2M1
from fmtcli.errors import FmtError, suggestion
from fmtcli.files.container import Container
from fmtcli.files.foreign import WEIGHT_EXTENSIONS
from fmtcli.files.formats import (
    checkpoint,
    hdf5,
    keras,
    mindspore,
    npy,
    npz,
    onnx,
    paddle,
    paddle_inference,
    pytorch,
    raw,
    safetensors,
)
from fmtcli.files.formats.ascend import atb, dump, om
from fmtcli.files.paths import is_safetensors_index, is_stdout, is_stream, snapshot_of, split_extension
from fmtcli.text import flag

NPY = Container("npy", (".npy",), npy, npy, holds_one_tensor=True, has_sidecar=True)
NPZ = Container("npz", (".npz",), npz, npz, has_sidecar=True)
SAFETENSORS = Container(
    "safetensors", (".safetensors",), safetensors, safetensors, own_narrow_type=E2M1, has_signature=False
)
SHARDED = Container("sharded", (), safetensors, safetensors, own_narrow_type=E2M1, folder=checkpoint)
RAW = Container("raw", (".bin", ".raw"), raw, raw, holds_one_tensor=True, is_headerless=True, has_sidecar=True)
MINDSPORE = Container("mindspore", (".ckpt",), mindspore, mindspore, int4_holder=DTYPES["int8"])

# An input is of the first kind whose reader recognises it.
CONTAINERS = (
    NPY,
    Container(
        "pytorch", (".pt", ".pth", ".ckpt", ".bin"), pytorch, pytorch, converts_to=SAFETENSORS, own_narrow_type=E2M1
    ),
    Container("keras", (".keras",), keras, converts_to=SAFETENSORS, trial_read=keras.trial_read),
    Container("om", (".om",), om, converts_to=SAFETENSORS),
    Container("atb", (".bin",), atb, converts_to=SAFETENSORS),
    NPZ,  # any other zip
    SAFETENSORS,
    MINDSPORE,
    Container("paddle", paddle.EXTENSIONS, paddle, paddle),
    Container(
        "paddle-inference", (".pdiparams", ".pdtensor"), paddle_inference, converts_to=SAFETENSORS, has_signature=False
    ),
    Container("onnx", (".onnx", ".pb"), onnx, converts_to=SAFETENSORS, has_signature=False),
    Container("hdf5", (".h5", ".hdf5"), hdf5, hdf5, copies_unread_data=True, trial_read=hdf5.trial_read),
    Container("dump", (), dump, converts_to=NPZ),
    RAW,
    SHARDED,
)
WRITABLE = tuple(container for container in CONTAINERS if container.writer)


def _with_extension(extension: str) -> Container | None:
    """Of several that use an extension, the last: by itself .bin means raw data, and .ckpt MindSpore."""
    for container in reversed(CONTAINERS):
        if extension.lower() in container.extensions:
            return container
    return None


def by_extension(path: str) -> Container | None:
    return _with_extension(os.path.splitext(path)[1])


def parse_container(word: str, known: tuple[Container, ...] = WRITABLE) -> Container:
    bare = word.strip().lower().removeprefix(".")
    for container in known:
        if bare == container.name or container == _with_extension(f".{bare}"):
            return container
    names = [container.name for container in known]
    raise FmtError(f"unknown container '{word}'{suggestion(bare, names)}; give one of {', '.join(names)}")


def _output_extension(extension: str, found: Container, container: Container) -> str:
    """The input's own extension, unless the container changes or that extension belongs to another container."""
    if container == found and by_extension("name" + extension) in (None, container):
        return extension
    return container.extensions[0] if container.extensions else ""


def default_output(path: str, found: Container, container: Container, word: str) -> str:
    """The input's name with a word inserted. `found` is the input's container, and `container` the output's."""
    base, extension = path, ""
    folder = os.path.normpath(path if os.path.isdir(path) else os.path.dirname(path))
    if found.is_folder:
        base = folder
        if os.path.basename(base) in (".", ".."):
            base = os.path.abspath(base)
    elif found.extensions:  # else the dots in its name are no extension, as in a dump's
        base, extension = split_extension(path)
    if snapshot := snapshot_of(folder):  # the cache would list a new folder as a revision, and may delete a new file
        base = snapshot.title if found.is_folder else os.path.basename(base)
    return f"{base}.{word}{_output_extension(extension, found, container)}"


def own_name(path: str, found: Container, container: Container) -> str:
    """The name of an input's output in another folder. It changes only where the container does."""
    base, extension = os.path.basename(path), ""
    if found.is_folder:
        folder = os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path))
        snapshot = snapshot_of(folder)
        base = snapshot.title if snapshot else os.path.basename(folder)
    elif by_extension(path):
        base, extension = split_extension(base)
    return base + _output_extension(extension, found, container)


def output_container(output: str, path: str, found: Container) -> Container:
    """The container that an output's name asks for, given the input's path and container."""
    same, named = found.default_output, by_extension(output)
    extension, is_folder = os.path.splitext(output)[1], os.path.isdir(output)
    if output.endswith(os.sep) or is_safetensors_index(output):
        return SHARDED
    has_input_extension = extension.lower() == os.path.splitext(path)[1].lower()
    if named == MINDSPORE != found and has_input_extension and extension.lower() in found.extensions:
        ways = f"{flag('container', found.name)} or {flag('container', named.name)}"
        raise FmtError(f"both PyTorch and MindSpore name their files {extension}; for {output}, give {ways}")
    if named and named.writer and not is_folder:
        return named
    if is_stream(output) or is_stdout(output):
        return SAFETENSORS if same.is_folder else same
    if found.writer and not found.is_folder and has_input_extension:
        return found
    extensions = ", ".join(dict.fromkeys(each for container in WRITABLE for each in container.extensions))
    if not is_folder and (named or extension.lower() in WEIGHT_EXTENSIONS):
        raise FmtError(f"fmtcli does not write {extension} files; end the name in {extensions}, or in / for a folder")
    if same.is_folder:
        return same
    if is_folder:
        raise FmtError(
            f"{output} is a folder; name a file in it, or add {flag('container', 'sharded')} for a checkpoint"
        )
    raise FmtError(f"cannot tell the container of {output}; end it in {extensions}, or give {flag('container')}")
