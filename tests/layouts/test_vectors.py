"""Results measured by running the vendor's code."""

import hashlib

import numpy as np
import pytest
from support import ROOT, assert_same, noise, vectors

import fmtcli

PARAMETERS = ("c0", "m0", "groups", "input_size", "hidden_size", "state_size", "reshape_type", "origin_shape")
VENDOR_DATA = ROOT.parent / "shared" / "vectors"  # GE's own test arrays, which are not ours to ship


def parameters(line):
    return {name: line[name] for name in PARAMETERS if name in line}


def shape_report(cli, line, dst):
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in parameters(line).items())
    return cli(f"shape --json --origin {line['origin']} --dst {dst}", *flags, line["shape"]).json


def test_conversions_of_arrays():
    for line in vectors("convert"):
        result = fmtcli.convert(noise(line["shape"], line["dtype"]), line["from"], line["to"], **parameters(line))
        assert (list(result.shape), hashlib.sha256(result.tobytes()).hexdigest()) == (
            line["out_shape"],
            line["sha256"],
        ), line


def test_conversions_of_files():
    for line in vectors("convert"):
        np.save("in.npy", noise(line["shape"], line["dtype"]))
        fmtcli.convert_file("in.npy", "out.npy", line["from"], line["to"], force=True, no_sync=True, **parameters(line))
        result = np.load("out.npy")
        assert (list(result.shape), hashlib.sha256(result.tobytes()).hexdigest()) == (
            line["out_shape"],
            line["sha256"],
        ), line


@pytest.mark.skipif(
    not (VENDOR_DATA / "ge-unit-tests.npz").exists(), reason="GE's test arrays are not beside the project"
)
def test_the_arrays_of_the_graph_engines_unit_tests():
    with np.load(VENDOR_DATA / "ge-unit-tests.npz") as arrays:
        for line in vectors("ge-unit-tests", VENDOR_DATA):
            given = arrays[line["name"] + "/in"].reshape(line["shape"])
            result = fmtcli.convert(given, line["from"], line["to"], **parameters(line))
            assert_same(result, arrays[line["name"] + "/out"].reshape(line["out_shape"]))


def test_formulas_tags_and_other_stacks_names_both_ways():
    for line in vectors("formulas"):
        given, options = noise(line["shape"], line["dtype"]), line["options"]
        packed = fmtcli.convert(given, line["from"], line["to"], **options)
        assert list(packed.shape) == line["out_shape"], line
        assert hashlib.sha256(packed.tobytes()).hexdigest() == line["sha256"], line
        assert_same(fmtcli.convert(packed, line["to"], line["from"], origin_shape=given.shape, **options), given)


def test_formulas_in_files_and_back_by_their_records():
    quickly = {"force": True, "no_sync": True}
    for line in vectors("formulas"):
        np.save("in.npy", given := noise(line["shape"], line["dtype"]))
        fmtcli.convert_file("in.npy", "out.npy", line["from"], line["to"], verify=True, **quickly, **line["options"])
        assert hashlib.sha256(np.load("out.npy").tobytes()).hexdigest() == line["sha256"], line
        for way_back in ("origin", line["from"]):
            fmtcli.convert_file("out.npy", "back.npy", dst=way_back, **quickly)
            assert_same(np.load("back.npy"), given)


def test_shapes_of_real_models():
    for line in vectors("real-shapes"):
        found = fmtcli.infer_shape(line["shape"], line["origin"], line["dst"], dtype=line["dtype"], **parameters(line))
        assert list(found) == line["out_shape"], line


def test_shapes():
    for line in vectors("shape"):
        assert (
            list(fmtcli.infer_shape(line["shape"], line["origin"], line["dst"], **parameters(line)))
            == line["out_shape"]
        ), line


def test_alignment_and_axis_maps(cli):
    for line in vectors("axes"):
        report = shape_report(cli, line, line["dst"])
        assert all(report[key] == line[key] for key in ("aligned", "src_to_dst", "dst_to_src")), line


def test_short_ranks(cli):
    for line in vectors("expand"):
        assert shape_report(cli, line, "NDC1HWC0")["expanded"] == line["expanded"], line


def test_volume_convolutions(cli):
    for line in vectors("conv"):
        np.save("a.npy", line["a"])
        np.save("b.npy", line["b"])
        cli(f"conv a.npy b.npy -o r.npy --force --mode {line['mode']} --sparsity", line.get("sparsity", 1))
        assert_same(np.load("r.npy"), np.array(line["out"]))
