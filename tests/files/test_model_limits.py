"""Models past a limit are refused quickly: each runs under a cap on memory and on processor time."""

import struct
import zipfile
from pathlib import Path

import pytest
from models import om_frame, om_op, pickled_tensor, proto, save_om, save_onnx, save_pytorch, varint
from support import capped, process, sparse

from fmtcli import limits

TENSOR = pickled_tensor([1], [1], 1)


def save(pickle):
    save_pytorch("in", pickle + b".", {"data/0": b"x"}, zipfile.ZIP_DEFLATED)


def long_pickle():
    save(bytes(limits.MAX_HEADER_BYTES))


def many_objects():
    save(b"}" * limits.MAX_PICKLE_STEPS)


def deep_pickle():
    """Python's own unpickler overflows the stack to hash this key."""
    save(b"})" + b"\x85" * 500_000 + b"p0\ng0\ns")


def doubling_pickle():
    """A list of the last list twice, 60 times over."""
    save(TENSOR + b"2\x86" * 60)


def repeated_long_name():
    save(b"}V" + b"n" * 10**6 + b"\n" + TENSOR + b"s" + b"2\x86" * 10)


def long_zip_directory():
    sparse("in", b"PK\3\4", 2**31)
    with open("in", "ab") as file:
        file.write(struct.pack("<4s4xHHIIH", b"PK\5\6", 1, 1, 2**31 - 4, 4, 0))
    return ["--input-container", "pytorch"]


def deep_graphs():
    graph = b""
    for _ in range(limits.MAX_NESTING + 1):
        graph = proto((1, proto((5, proto((6, graph))))))
    save_onnx("in", (1, proto((5, proto((6, graph))))))


def many_fields():
    Path("in").write_bytes(proto((1, 10), (7, b"\x10\0" * limits.MAX_PROTOBUF_FIELDS), (8, b"")))


def many_initializers():
    Path("in").write_bytes(proto((1, 10), (7, b"\x2a\0" * (limits.MAX_TENSORS + 1)), (8, b"")))


def long_name():
    start, size = b"", 2**30
    for field in (8, 5, 7):  # a name in an initializer in the graph
        start = varint(field << 3 | 2) + varint(len(start) + size) + start
    start = proto((1, 10), (8, b"")) + start
    sparse("in", start, len(start) + size)


def many_partitions():
    Path("in").write_bytes(om_frame(struct.pack("<I", 2**32 - 1)))


def many_searches_of_a_long_name():
    layers = ["ab"] * 100_000
    save_om("in", om_op("w", "Const"), om_op("a" * 10**6, "Add", ["w:0"], _datadump_original_op_names=layers))


def long_atb_header():
    sparse("in", b"$Version=1.0\n", 2**32)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (long_pickle, "past the limit of 100,000,000"),
        (many_objects, "limit of 4,000,000 instructions"),
        (deep_pickle, "limit of 100 levels"),
        (doubling_pickle, "limit of 500,000 tensors"),
        (repeated_long_name, "names are past the limit"),
        (long_zip_directory, "zip directory is past the limit"),
        (deep_graphs, "limit of 100 levels"),
        (many_fields, "limit of 8,000,000 protobuf fields"),
        (many_initializers, "limit of 500,000 tensors"),
        (long_name, "past the limit of 100,000,000"),
        (many_partitions, "past the limit of 100,000"),
        (many_searches_of_a_long_name, "limit of 8,000,000 protobuf fields"),
        (long_atb_header, "limit of 65,536"),
    ],
)
def test_a_quick_refusal(make, message):
    options = make() or []
    done = process("inspect", "in", *options, preexec_fn=capped)
    assert done.returncode == 2 and message in done.stderr.decode(), done.stderr
