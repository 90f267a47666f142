"""What convert must be told about its input, and what it refuses."""

import numpy as np
import oracle
import pytest
from samples import MODEL
from support import assert_same, counting, noise

import fmtcli

pytestmark = pytest.mark.usefixtures("inputs")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("w.npy --from NCHW --to FZ", "NCHW has 4 axes, but shape 2,3,3,8,32 has rank 5"),
        ("w.npy --from DHWCN --to FZ_3D --groups 5", "5 groups do not divide N = 32"),
        ("w.npy --to FZ_3D", "give --from"),
        ("w.npy --to origin", "no layout record"),
        ("w.npy", "nothing to do"),
        ("w.npy --from NC1HWC0 --to NCHW", "give --origin-shape"),
        ("w.npy --from NC1HWC0 --to NCHW --origin-shape 2,17,3,8", "does not fit"),
        ("w.npy --from DHWCN --to FRACTAL_Y", "unknown layout"),
        ("w.npy --from DHWCN --to NCDHW --dtype fp32", "--cast changes values"),
        ("w.npy --from DHWCN --to NCDHW -o w.npy --force", "is the input"),
        ("w.npy --from DHWCN --to NCDHW -o model.npz", "--force"),
        ("w.npy --from DHWCN --to NCDHW -o out.txt", "--container"),
        ("w.npy --from DHWCN --to NCDHW -o no/such/out.npy", "No such file"),
        ("w.npy --from DHWCN --to NCDHW -o - --json", "stdout"),
        ("w.npy --from DHWCN --to NCDHW --threads 0", "at least 1"),
        ("w.npy --from ND --to FRACTAL_ZN_RNN --input-size 4 --hidden-size 4 --c0 32", "only for C0 = 16"),
        ("absent.npy --from ND --to NZ", "cannot read absent.npy"),
        ("model.npz --from ND --to NYUV_A --tensor conv.weight", "no public source"),
        ("model.npz --from NCDHW --to FZ_3D", "nothing to convert"),
        ("model.npz --from NCHW --to FZ --tensor fc.weight", "does not have a rank that fits NCHW"),
        ("model.npz --from NCHW --to FZ --tensor conv.wieght", "did you mean conv.weight"),
        ("model.npz --from NCHW --to FZ -o one.npy", "choose one with --tensor"),
        ("model.npz --from NCHW --to FZ --depthwise torch", "tensor 'conv.weight': --depthwise torch takes [N,1,H,W]"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, line, message):
    cli.refuses(f"convert {line}", saying=message)


def test_the_destinations_groups_say_nothing_of_an_unrecorded_source(cli):
    np.save("p.npy", oracle.pack(MODEL["dw.weight"], "NCHW", "FRACTAL_Z"))
    line = "convert p.npy --to FZ:8 --origin NCHW --origin-shape 8,1,3,3 -o out.npy --from"
    cli.refuses(line, "FZ", saying="FRACTAL_Z:groups=1")
    cli(line, "FZ:1")
    assert_same(np.load("out.npy"), oracle.pack(MODEL["dw.weight"], "NCHW", "FRACTAL_Z", groups=8))


def test_the_shape_of_raw_plain_bytes_is_never_read_in_a_guessed_order(cli):
    kernel = MODEL["conv.weight"]
    kernel.transpose(0, 2, 3, 1).tofile("k.bin")
    line = f"convert k.bin --from NHWC --to NCHW --dtype {kernel.dtype} --origin-shape 8,3,2,2 -o out.npy"
    cli.refuses(line, saying="give --shape")
    cli(line, "--origin", "NCHW")
    assert_same(np.load("out.npy"), kernel)


def test_a_flat_tensor_takes_its_c0_from_the_layout(cli):
    np.save("flat.npy", oracle.pack(counting((2, 9), "f4"), "ND", "FRACTAL_NZ", c0=8).ravel())
    assert "is read as 2,1,16,8" in cli("convert flat.npy --from NZ:c0=8 --to ND --origin-shape 2,9").err


def test_short_ranks_move_only_with_a_reshape_type(cli):
    np.save("bias.npy", counting((17,)))
    cli.refuses("convert bias.npy --from NCHW --to NC1HWC0", saying="--reshape-type")
    cli.refuses("convert bias.npy --from ND --to NCHW", saying="--reshape-type")
    cli("convert bias.npy --from NCHW --to NC1HWC0 --reshape-type C -o p.npy")
    assert_same(np.load("p.npy"), oracle.pack(counting((1, 17, 1, 1)), "NCHW", "NC1HWC0"))
    cli("convert p.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting((17,)))


@pytest.mark.parametrize("bits", [2, 8])
@pytest.mark.parametrize("rows", [32, 30])
def test_gptq_words_hold_codes_of_other_widths(cli, bits, rows):
    codes, per_word = noise((rows, 6), "u1") >> (8 - bits), 32 // bits
    words = np.zeros((32 // per_word, 6), "u4")
    for row in range(rows):
        words[row // per_word] |= codes[row].astype("u4") << bits * (row % per_word)
    np.save("q.npy", words.view("i4"))
    words.tofile("q.bin")
    described = f"--from GPTQ --origin KN --origin-shape {rows},6 --dtype"
    cli.refuses(f"convert q.npy {described} int{bits} --to KN", saying=f"--dtype uint{bits}")
    cli(f"convert q.npy {described} uint{bits} -o recorded.safetensors")
    for source in (f"q.npy {described} uint{bits}", f"q.bin {described} uint{bits}", "recorded.safetensors"):
        cli(f"convert {source} --to KN --cast uint8 --verify -f -o out.npy")
        assert_same(np.load("out.npy"), codes)
    given = {"dtype": f"uint{bits}", "origin_shape": codes.shape, "cast": "uint8"}
    assert_same(fmtcli.convert(words.view("i4"), "GPTQ", "KN", **given), codes)
