"""Builds the files of frameworks by hand, for what their own libraries will not write."""

import json
import math
import struct
import zipfile
from pathlib import Path

import numpy as np
from support import DATA

from fmtcli.files.opening import Access, open_source

MODELS, FRAMEWORKS = DATA / "models", DATA / "frameworks"


def expected_of(path):
    """Each tensor's dtype, shape and bytes, as the library that wrote the file reads them."""
    entries = json.loads(Path(f"{path}.expected.json").read_text())
    return {name: (dtype, tuple(shape), bytes.fromhex(data)) for name, (dtype, shape, data) in entries.items()}


def contents(cli, path, *options):
    """The same, as fmtcli reads them. Raw output can hold every type."""
    found = {}
    with open_source(str(path), Access()) as source:
        for tensor in source.tensors:
            cli("convert -q -f --no-sync -o out.bin --tensor", tensor.name, path, *options)
            data = Path("out.bin").read_bytes()
            if tensor.dtype.is_narrow:
                data = without_row_padding(data, tensor.shape, tensor.dtype.bits)
            found[tensor.name] = tensor.dtype.name, tensor.shape, data
    return found


def without_row_padding(data, shape, bits):
    """fmtcli starts each row of 4-bit or 2-bit elements on a new byte. The expected files hold one run."""
    rows = np.frombuffer(data, "u1").reshape(math.prod(shape[:-1]), -1)
    row_bits = np.unpackbits(rows, axis=1, count=shape[-1] * bits, bitorder="little")
    return np.packbits(row_bits, bitorder="little").tobytes()


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def proto(*fields):
    """A protobuf message from pairs of a field's number and a number, a text or bytes."""
    pieces = []
    for field, value in fields:
        if isinstance(value, int):
            pieces += [varint(field << 3), varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            pieces += [varint(field << 3 | 2), varint(len(data)), data]
    return b"".join(pieces)


def save_onnx(path, *graph_fields, more=b""):
    Path(path).write_bytes(proto((1, 10), (7, proto(*graph_fields)), (8, proto((2, 21)))) + more)


def external_tensor(name, count, **place):
    entries = [(13, proto((1, key), (2, str(value)))) for key, value in place.items()]
    return proto((1, count), (2, 2), (8, name), *entries, (14, 1))


def save_pytorch(path, pickle, members=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in {"data.pkl": pickle, **(members or {})}.items():
            archive.writestr(f"archive/{name}", data)


def pickled_tensor(shape, strides, count, offset=0, kind="Byte", key="0"):
    """The instructions that push one tensor, in the oldest protocol."""

    def numbers(values):
        return "(" + "".join(f"I{value}\n" for value in values) + "t"

    storage = f"(Vstorage\nctorch\n{kind}Storage\nV{key}\nVcpu\nI{count}\ntQ"
    arguments = f"{storage}I{offset}\n{numbers(shape)}{numbers(strides)}I00\n}}"
    return f"ctorch._utils\n_rebuild_tensor_v2\n({arguments}tR".encode()


def om_attribute(field, key, value):
    """`value` is a number, a text, a list of either, or the bytes of a tensor."""
    if isinstance(value, list):
        body = proto((1, proto(*((2 if isinstance(item, str) else 3, item) for item in value))))
    else:
        body = proto(({str: 2, int: 3, bytes: 12}[type(value)], value))
    return field, proto((1, key), (2, body))


def om_op(name, kind, inputs=(), **attributes):
    attributes = [om_attribute(10, key, value) for key, value in attributes.items()]
    return 6, proto((1, name), (2, kind), *((5, each) for each in inputs), *attributes)


def om_constant(name, shape, data=b"", dtype=2, layout="ND", more=(), **attributes):
    attributes = [om_attribute(5, key, value) for key, value in attributes.items()]
    description = proto((2, dtype), (3, proto(*((1, size) for size in shape))), (4, layout), *attributes, *more)
    return om_op(name, "Const", value=proto((1, description), (2, data)))


def om_frame(body):
    header = bytearray(256)
    struct.pack_into("<4sII", header, 0, b"IMOD", 256, 0x10000000)
    struct.pack_into("<I", header, 76, len(body))
    return header + body


def om_with(model, weights=b""):
    table = struct.pack("<7I", 2, 0, 0, len(model), 1, len(model), len(weights))
    return om_frame(table + model + weights)


def save_om(path, *ops, weights=b""):
    Path(path).write_bytes(om_with(proto((7, proto((1, "main"), *ops))), weights))


def assert_reads_as_expected(cli, path):
    """For a file in FRAMEWORKS. Its expected arrays have bfloat16 as uint16, and int4 as its holders."""
    dtypes = json.loads(Path(f"{path}.expected.json").read_text())["dtypes"]
    expected = {}
    with np.load(f"{path}.expected.npz") as arrays:
        for name, array in arrays.items():
            shape = (*array.shape[:-1], 2 * array.shape[-1]) if dtypes[name] == "int4" else array.shape
            expected[path.stem if name == "data" else name] = dtypes[name], shape, array.tobytes()
    options = ["--ignore-record"] if "int4" in dtypes.values() else []  # else codes may not leave their scales
    assert contents(cli, path, *options) == expected


def mindspore_entry(name, dims, kind, data):
    return proto((1, proto((1, name), (2, proto(*((1, size) for size in dims), (2, kind), (3, data))))))
