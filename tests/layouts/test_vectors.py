"""Results measured by running the vendor's code."""

import hashlib

import numpy as np
import pytest
from support import VENDOR_DATA, assert_same, noise, vectors

import fmtcli

PARAMETERS = ("c0", "m0", "groups", "input_size", "hidden_size", "state_size", "reshape_type", "origin_shape")
GE = VENDOR_DATA / "vectors"


def parameters(line):
    return {name: line[name] for name in PARAMETERS if name in line}


def shape_report(cli, line, dst):
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in parameters(line).items())
    return cli(f"shape --json --origin {line['origin']} --dst {dst}", *flags, line["shape"]).json


def named(name):
    """Each vector is a case, named by its line in the file."""
    return pytest.mark.parametrize(
        "line", [pytest.param(line, id=f"{name}.jsonl:{number}") for number, line in enumerate(vectors(name), 1)]
    )


@named("convert")
def test_a_conversion_of_an_array_and_of_a_file(line):
    given = noise(line["shape"], line["dtype"])
    np.save("in.npy", given)
    fmtcli.convert_file("in.npy", "out.npy", line["from"], line["to"], no_sync=True, **parameters(line))
    for result in (fmtcli.convert(given, line["from"], line["to"], **parameters(line)), np.load("out.npy")):
        assert (list(result.shape), hashlib.sha256(result.tobytes()).hexdigest()) == (line["out_shape"], line["sha256"])


@pytest.mark.skipif(not (GE / "ge-unit-tests.npz").exists(), reason="FMTCLI_VENDOR_DATA lacks GE's arrays")
def test_the_arrays_of_the_graph_engines_unit_tests():
    with np.load(GE / "ge-unit-tests.npz") as arrays:
        for line in vectors("ge-unit-tests", GE):
            given = arrays[line["name"] + "/in"].reshape(line["shape"])
            result = fmtcli.convert(given, line["from"], line["to"], **parameters(line))
            assert_same(result, arrays[line["name"] + "/out"].reshape(line["out_shape"]))


@named("formulas")
def test_formulas_tags_and_other_stacks_names_both_ways(line):
    given, options = noise(line["shape"], line["dtype"]), line["options"]
    packed = fmtcli.convert(given, line["from"], line["to"], **options)
    assert list(packed.shape) == line["out_shape"]
    assert hashlib.sha256(packed.tobytes()).hexdigest() == line["sha256"]
    assert_same(fmtcli.convert(packed, line["to"], line["from"], origin_shape=given.shape, **options), given)


@named("formulas")
def test_formulas_in_files_and_back_by_their_records(line):
    quickly = {"force": True, "no_sync": True}
    np.save("in.npy", given := noise(line["shape"], line["dtype"]))
    fmtcli.convert_file("in.npy", "out.npy", line["from"], line["to"], verify=True, **quickly, **line["options"])
    assert hashlib.sha256(np.load("out.npy").tobytes()).hexdigest() == line["sha256"]
    for way_back in ("origin", line["from"]):
        fmtcli.convert_file("out.npy", "back.npy", dst=way_back, **quickly)
        assert_same(np.load("back.npy"), given)


@named("real-shapes")
def test_shapes_of_real_models(line):
    found = fmtcli.infer_shape(line["shape"], line["origin"], line["dst"], dtype=line["dtype"], **parameters(line))
    assert list(found) == line["out_shape"]


@named("shape")
def test_shapes(line):
    assert list(fmtcli.infer_shape(line["shape"], line["origin"], line["dst"], **parameters(line))) == line["out_shape"]


@named("axes")
def test_alignment_and_axis_maps(cli, line):
    report = shape_report(cli, line, line["dst"])
    assert all(report[key] == line[key] for key in ("aligned", "src_to_dst", "dst_to_src"))


@named("expand")
def test_short_ranks(cli, line):
    assert shape_report(cli, line, "NDC1HWC0")["expanded"] == line["expanded"]


@named("conv")
def test_volume_convolutions(cli, line):
    np.save("a.npy", line["a"])
    np.save("b.npy", line["b"])
    cli(f"conv a.npy b.npy -o r.npy --force --mode {line['mode']} --sparsity", line.get("sparsity", 1))
    assert_same(np.load("r.npy"), np.array(line["out"]))
