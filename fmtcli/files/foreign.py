"""Names the weight formats that fmtcli does not read, so that none is taken for raw bytes."""

import re
from collections.abc import Callable

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.encodings.protobuf import BYTES, Message, Span, Wire
from fmtcli.immutable import immutable
from fmtcli.text import flag

# Of files that hold weights, whether or not fmtcli reads them.
WEIGHT_EXTENSIONS = (
    *(".safetensors", ".npz", ".h5", ".hdf5", ".keras", ".bin", ".pt", ".pth", ".ckpt", ".ot", ".om", ".om2"),
    *(".onnx", ".onnx_data", ".onnx.data", ".gguf", ".msgpack", ".pb", ".tflite", ".mindir", ".nemo", ".caffemodel"),
    *(".pdparams", ".pdopt", ".pdiparams", ".pt2", ".distcp"),
)
_SAVE = "numpy.savez"  # safetensors' own save_file would scramble a transposed array


@immutable()
class Foreign:
    what: str
    advice: str | None  # only what has been tried. FILE stands for the file's name
    magic: bytes | None = None  # a pattern for the start of the file
    names: str | None = None  # a pattern for the end of its name, where the content does not tell
    shows: Callable[[File], bool] | None = None


def _first_entry(file: File) -> Message:
    """Of a protobuf file that is a list of messages in field 1."""
    wire = Wire(file.read, most_fields=1000)
    field, wire_type, start, end = next(wire.fields(Span(0, file.size)), (0, 0, 0, 0))
    return Message(wire, [Span(start, end)] if (field, wire_type) == (1, BYTES) else [])


def _is_word(message: Message, field: int, pattern: bytes) -> bool:
    span = message.last_span(field)
    return span is not None and span.size <= 1024 and re.fullmatch(pattern, message.blob(field)) is not None


def _is_tensorflow_graph(file: File) -> bool:
    """Each entry is a node with a name, an operator and attributes."""
    node = _first_entry(file)
    return _is_word(node, 1, rb"[\w./>-]+") and _is_word(node, 2, rb"[A-Z]\w{2,60}") and 5 in node


def _is_pickle(file: File) -> bool:
    """A pickle of a dict or an object, in protocol 2 or later. It takes several signs, as each is short."""
    start = rb"\x80([\x02\x03](\}q\0|c[\w.]+\n)|[\x04\x05](\x95.{4}\0{4}[}\x8c]|\}\x94))"
    return re.match(start, file.read(0, 128), re.DOTALL) is not None and file.read(file.size - 1, 1) == b"."


_TO_ONNX = "convert it to ONNX with python -m tf2onnx.convert --output new.onnx"
FOREIGN = (
    Foreign(
        "a MATLAB v5 file", f"read it with scipy.io.loadmat, and save the arrays with {_SAVE}", magic=rb"MATLAB 5\.0"
    ),
    Foreign("a GGUF file", None, magic=rb"GGUF([\1-\3]\0\0\0|\0\0\0[\1-\3])"),
    Foreign("a TensorFlow Lite model", f"{_TO_ONNX} --tflite FILE", magic=rb".{2}\0\0TFL3", names=r"\.tflite"),
    Foreign(
        "a MindSpore MindIR model",
        "save its weights with mindspore.save_checkpoint(mindspore.nn.GraphCell(mindspore.load(FILE)), 'new.ckpt')",
        names=r"\.mindir",
    ),
    Foreign("the graph of a Paddle model", "give the .pdiparams file beside it", names=r"\.pdmodel"),
    Foreign(
        "a TensorFlow graph, or another protobuf file that is not a whole ONNX model or tensor",
        f"{_TO_ONNX} and its option --saved-model or --graphdef",
        names=r"\.pb",
        shows=_is_tensorflow_graph,
    ),
    Foreign(
        "part of a TensorFlow checkpoint",
        f"read it with tf.train.load_checkpoint, and save the arrays with {_SAVE}",
        names=r"\.data-\d{5}-of-\d{5}|(\.ckpt(-\d+)?|variables)\.index",
    ),
    Foreign(
        "a Flax weight file",
        f"read it with flax.serialization.msgpack_restore, flatten it, and save the arrays with {_SAVE}",
        names=r"\.msgpack",
    ),
    Foreign(
        "the index of Keras weights in several files",
        "give the .weights.h5 files beside it, one at a time",
        names=r"\.weights\.json",
    ),
    Foreign("a Caffe model", None, names=r"\.caffemodel"),
    Foreign("a NeMo archive", None, names=r"\.nemo"),
    Foreign("the external data of an ONNX model", "give the .onnx file", names=r"\.onnx[._]data"),
    Foreign(
        "a Python pickle",
        f"if you trust it, load it with the program that wrote it, and save the arrays with {_SAVE}",
        shows=_is_pickle,
    ),
)


def _is(kind: Foreign, file: File) -> bool:
    if kind.magic and re.match(kind.magic, file.read(0, 64), re.DOTALL):
        return True
    if kind.names and re.search(f"({kind.names})$", file.name, re.IGNORECASE):
        return True
    try:
        return kind.shows is not None and kind.shows(file)
    except FmtError:
        return False


def refuse_foreign(file: File, may_be_raw: bool = True) -> None:
    """For a file that no container recognises."""
    for kind in FOREIGN:
        if _is(kind, file):
            advice = "; " + kind.advice.replace("FILE", repr(file.name)) if kind.advice else ""
            otherwise = (
                f"; if it is raw data, give {flag('input_container', 'raw')}" if may_be_raw and not kind.magic else ""
            )
            raise FmtError(f"this is {kind.what}, which fmtcli does not read{advice}{otherwise}")
