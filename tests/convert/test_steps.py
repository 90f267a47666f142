"""--step: patterns against einops, and indices against NumPy."""

import hashlib
import math
from unittest.mock import patch

import einops
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, counting, noise, vectors

import fmtcli
from fmtcli.engine import stream, windows
from fmtcli.engine.regions import Region


@pytest.mark.parametrize("line", vectors("steps"), ids=lambda line: f"{line['kind']}-{line['shape']}")
def test_vectors(line):
    result = fmtcli.convert(noise(line["shape"], line["dtype"]), line["from"], line["to"], **line["options"])
    assert (list(result.shape), hashlib.sha256(result.tobytes()).hexdigest()) == (line["out_shape"], line["sha256"])


@pytest.mark.parametrize(
    ("shape", "steps", "out_shape", "expected"),
    [
        ((8, 1), ["(h two d) i -> (h d two) i, h=2, two=2"], (8, 1), [1, 3, 2, 4, 5, 7, 6, 8]),
        ((4, 1), ["(h w c) o -> (c h w) o, h=1, w=2"], (4, 1), [1, 3, 2, 4]),
        ((6, 1), ["(g h) i -> g h i, g=3", "[[1, 0, 2]]", "g h i -> i (g h)"], (1, 6), [3, 4, 1, 2, 5, 6]),
    ],
    ids=["RoPE rows", "Dense after Flatten", "GRU gates"],
)
def test_field_cases(cli, shape, steps, out_shape, expected):
    np.save("x.npy", counting(shape))
    cli("convert x.npy -o y.npy --verify", *(f"--step={step}" for step in steps))
    assert (np.load("y.npy").shape, np.load("y.npy").ravel().tolist()) == (out_shape, expected)
    cli("convert y.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting(shape))


@st.composite
def grouped(draw, words):
    """The words in order, some of them in parentheses, with axes of size 1 among them."""
    groups = []
    for word in words:
        if groups and isinstance(groups[-1], list) and draw(st.booleans()):
            groups[-1].append(word)
        else:
            groups += draw(st.sampled_from([[], [], ["1"], ["()"]]))
            groups.append([word])
    return groups


def written(groups):
    return " ".join(
        each if isinstance(each, str) else f"({' '.join(each)})" if each[1:] else each[0] for each in groups
    )


@st.composite
def patterns(draw):
    names = list("abcde")[: draw(st.integers(1, 5))]
    sizes = {name: draw(st.sampled_from([1, 2, 3, 5, 6])) for name in names}
    left = draw(grouped(names))
    shape = [1 if isinstance(group, str) else math.prod(sizes[name] for name in group) for group in left]
    stated = {name: sizes[name] for group in left if isinstance(group, list) for name in group[1:]}
    if draw(st.booleans()):
        place = draw(st.integers(0, len(left)))
        left.insert(place, "...")
        shape[place:place] = draw(st.lists(st.integers(1, 3), max_size=2))
        names.append("...")
    return tuple(shape), f"{written(left)} -> {written(draw(grouped(draw(st.permutations(names)))))}", stated


def typed(pattern, sizes):
    return pattern + "".join(f", {name}={size}" for name, size in sizes.items())


@settings(max_examples=300)
@given(patterns())
def test_a_pattern_does_what_einops_does(case):
    shape, pattern, sizes = case
    expected = einops.rearrange(noise(shape), pattern, **sizes)
    assert_same(fmtcli.convert(noise(shape), "ND", steps=[typed(pattern, sizes)]), expected)
    assert fmtcli.infer_shape(shape, "ND", steps=typed(pattern, sizes)) == expected.shape


@st.composite
def indices(draw, shape):
    """An index that selects something, and its text."""
    listed = draw(st.none() | st.integers(0, len(shape) - 1))
    parts, words = [], []
    for axis, size in enumerate(shape):
        if axis == listed:
            parts.append(draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True)))
            words.append(str(parts[-1]))
        elif listed is None and draw(st.integers(0, 4)) == 0:
            parts.append(draw(st.integers(-size, size - 1)))
            words.append(str(parts[-1]))
        else:
            parts.append(draw(st.slices(size).filter(lambda part, size=size: range(size)[part])))
            ends = (parts[-1].start, parts[-1].stop, parts[-1].step)
            words.append(":".join("" if each is None else str(each) for each in ends))
    if listed is None and draw(st.booleans()):
        start = draw(st.integers(0, len(shape)))
        stop = draw(st.integers(start, len(shape)))
        parts[start:stop], words[start:stop] = [...], ["..."]
    return tuple(parts), f"[{', '.join(words)}]"


@settings(max_examples=300)
@given(st.data())
def test_an_index_does_what_numpy_does(data):
    array = noise(data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=4)))
    index, text = data.draw(indices(array.shape))
    assert_same(fmtcli.convert(array, "ND", steps=[text]), np.asarray(array[index]))


@settings(max_examples=120)
@given(st.data())
def test_steps_between_two_packed_files_in_small_windows(monkeypatch, data):
    monkeypatch.setattr(stream, "WINDOW_BYTES", data.draw(st.sampled_from([256, 4096])))
    array = noise((6 * data.draw(st.integers(1, 7)), data.draw(st.integers(1, 40))))
    np.save("x.npy", oracle.pack(array, "ND", "FRACTAL_NZ"))
    expected = einops.rearrange(array, "(a b c) d -> (c a) b d", b=3, c=2)
    index, text = data.draw(indices(expected.shape).filter(lambda drawn: expected[drawn[0]].ndim >= 2))
    steps = ["(a b c) d -> (c a) b d, b=3, c=2", text, "[..., ::-1]"]
    fmtcli.convert_file(
        "x.npy", "y.npy", "NZ", "NZ:c0=8", origin_shape=array.shape, steps=steps, force=True, verify=True, no_sync=True
    )
    assert_same(np.load("y.npy"), oracle.pack(expected[index][..., ::-1], "ND", "FRACTAL_NZ", c0=8))


@settings(max_examples=150)
@given(st.data())
def test_a_new_axis_repeats_as_in_einops(data):
    sizes = {name: data.draw(st.sampled_from([1, 2, 3, 17])) for name in "abrs"}
    array, repeats = noise((sizes["a"], sizes["b"])), {name: sizes[name] for name in "rs"}
    pattern = f"a b -> {written(data.draw(grouped(data.draw(st.permutations('abrs')))))} 1"
    expected, step = einops.repeat(array, pattern, **repeats), typed(pattern, repeats)
    assert_same(fmtcli.convert(array, "ND", steps=step), expected)
    assert fmtcli.infer_shape(array.shape, "ND", steps=step) == expected.shape


@settings(max_examples=150)
@given(st.data())
def test_a_list_takes_slices_and_repeats_positions(data):
    size = data.draw(st.integers(1, 9))
    slices = st.slices(size).filter(lambda part: range(size)[part])
    entries = data.draw(st.lists(st.integers(-size, size - 1) | slices, min_size=1, max_size=6))
    words = [f"{each.start}:{each.stop}:{each.step}" if isinstance(each, slice) else str(each) for each in entries]
    array, positions = noise((2, size)), np.hstack([np.arange(size)[each] for each in entries])
    step = f"[:, [{', '.join(words).replace('None', '')}]]"
    assert_same(fmtcli.convert(array, "ND", steps=step), array[:, positions])


REPEATS = {
    "n k -> (n r) k, r=5": lambda array: array.repeat(5, 0),
    "n k -> (r n) (k s), r=2, s=16": lambda array: np.tile(array.repeat(16, 1), (2, 1)),
    "[[0:20, 20:40:2, 7, 7]]": lambda array: array[np.r_[0:20, 20:40:2, 7, 7]],
    f"[:, [:{', 0' * 40}]]": lambda array: array[:, np.r_[0:24, [0] * 40]],
}


@pytest.mark.parametrize("step", REPEATS, ids=lambda step: step[:24])
@pytest.mark.parametrize("src", ["ND", "FRACTAL_NZ"])
@pytest.mark.parametrize("dtype", ["uint8", "uint4"])
def test_repeats_between_files_in_small_windows(cli, monkeypatch, step, src, dtype):
    monkeypatch.setattr(stream, "WINDOW_BYTES", 1024)
    array = noise((40, 24), "u1") & 15
    np.save("x.npy", array)
    cli(f"convert x.npy --from ND --to {src} --cast {dtype} -o packed.npy")
    assert "is the new origin" in cli("convert packed.npy --to NZ --verify -o y.npy --step", step).err
    cli("convert y.npy --to origin --cast uint8 -o back.npy")
    assert_same(np.load("back.npy"), REPEATS[step](array))


@pytest.mark.parametrize(
    ("step", "positions"), [("[[2:, :2]]", None), ("[[::2, 1::2]]", None), ("[[:3, 0]]", [0, 1, 2, 0])]
)
def test_a_list_is_undone_only_if_it_takes_each_position_once(cli, step, positions):
    np.save("x.npy", counting((4, 3)))
    cli("convert x.npy -o y.npy --step", step)
    cli("convert y.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting((4, 3))[positions or ...])


def test_a_repeat_or_a_slice_in_a_list_is_planned_at_once_whatever_its_size():
    assert fmtcli.infer_shape([2**40], "ND", steps="[[::2, 1::2]]") == (2**40,)
    assert fmtcli.locate([3], "ND", steps=f"n -> (n r), r={2**40}", offset=2**41).index == (2,)


def test_locate_refuses_an_element_with_several_places(cli):
    for step in ("n k -> (n r) k, r=2", "[[0, 1, 1, 1]]"):
        cli.refuses("locate 2,4 --index 1,3 --step", step, saying=["no single place", "--offset"])
        assert cli("locate 2,4 --offset 15 --step", step).out == "1,3\n"
    assert cli("locate 2,4 --index 0,3 --step [[1,1,0]] --json").json["offset"] == 11


@pytest.mark.parametrize(
    ("step", "is_noted"), [("[:9]", True), ("[[0, -9:]]", True), ("[:6]", False), ("[-6:]", False)]
)
def test_a_slice_past_the_end_gets_a_note(cli, step, is_noted):
    assert ("reaches past" in cli("shape 6,4 --step", step).err) == is_noted


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("a b", "one ->"),
        ("a b -> a", "b is on one side only"),
        ("a a -> a a", "a stands twice"),
        ("(a b) c -> a b c", "needs all its sizes but one"),
        ("(a b) c -> a b c, a=4", "a multiple of 4"),
        ("a b -> b a, a=5", "must be 5"),
        ("a b -> b a, z=5", "no axis z"),
        ("(a 2) b -> a 2 b", "needs a name"),
        ("((a b)) -> a b", "one level of parentheses"),
        ("a b c -> c b a", "rank 2"),
        ("[:, :, 0]", "rank 2"),
        ("[3:3]", "selects nothing"),
        ("[6]", "outside axis 0"),
        ("[[1, 3:3]]", "selects nothing"),
        ("[[1, ...]]", "cannot read '...'"),
        ("a b -> a b r", "add its size"),
        ("a b -> a b ...", "... is on one side only"),
        ("[[0, 1], 0]", "a step of its own"),
        ("[::0]", "cannot be 0"),
        ("[..., ...]", "at most one"),
        ("[None]", "cannot read 'None'"),
        ("[1+1]", "cannot read"),
        ("[open('made', 'w')]", "cannot read"),
    ],
)
def test_a_step_that_is_wrong_is_refused(cli, step, words):
    np.save("x.npy", counting((6, 4)))
    cli.refuses("convert x.npy --step", step, saying=words)


def test_a_pattern_names_the_axes_for_a_destination_that_needs_names(cli):
    kernel = noise((3, 3, 5, 2, 4))
    np.save("x.npy", kernel)
    cli("convert x.npy --step 'h w c g n -> h w c (g n)' --to FZ -o y.npy")
    assert_same(np.load("y.npy"), oracle.pack(kernel.reshape(3, 3, 5, 8), "HWCN", "FRACTAL_Z"))
    for step in ("a b c d e -> a b c (d e)", "[0]"):
        cli.refuses("convert x.npy --to FZ --step", step, saying="needs named axes")


def test_an_index_that_keeps_the_rank_keeps_the_names(cli):
    kernel = noise((3, 3, 5, 8))
    np.save("x.npy", kernel)
    cli("convert x.npy --from HWCN --step '[::-1, ::-1, :, :4]' --to FZ -o y.npy --verify")
    assert_same(np.load("y.npy"), oracle.pack(kernel[::-1, ::-1, :, :4], "HWCN", "FRACTAL_Z"))


def test_a_slice_starts_a_new_origin(cli):
    np.save("x.npy", counting((4, 6)))
    said = cli("convert x.npy --step 'a b -> b a' --step [:3] --step [::-1] --to NZ -o y.npy").err
    assert "is the new origin" in said
    cli("convert y.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting((4, 6)).T[:3])


@pytest.mark.parametrize("steps", ["--perm 1,0", "--step 'o i -> i o'", "--step [::-1]"])
@pytest.mark.parametrize("shape", [(4, 4), (3, 5)])
def test_the_same_steps_may_be_the_way_back(cli, steps, shape):
    np.save("x.npy", counting(shape))
    assert "same steps" not in cli(f"convert x.npy {steps} -o y.npy").err
    assert "which these undo" in cli(f"convert y.npy {steps} -o z.npy --strict").err
    assert_same(np.load("z.npy"), counting(shape))


def test_a_conversion_is_not_run_on_its_own_result(cli):
    np.save("x.npy", array := counting((4, 4)))
    for line in ("--perm 1,0 --to NZ", "--step [[2,0,1,3]]"):
        cli(f"convert x.npy {line} -f -o y.npy")
        cli.refuses(f"convert y.npy {line} -o z.npy", saying=["converted already", "--to origin", "--ignore-record"])
        cli("convert y.npy --to origin -f -o back.npy")
        assert_same(np.load("back.npy"), array)
    cli(f"convert y.npy {line} --ignore-record -o z.npy")
    assert_same(np.load("z.npy"), array[[1, 2, 0, 3]])


def test_a_pattern_chooses_the_tensors_of_its_rank(cli):
    tensors = {"one": counting((6,)), "two": counting((2, 3)), "three": counting((2, 3, 4))}
    np.savez("m.npz", **tensors)
    cli("convert m.npz --step '(a b) -> b a, a=2' -o o.npz")
    for name, tensor in np.load("o.npz").items():
        assert_same(tensor, tensors[name].reshape(2, 3).T if name == "one" else tensors[name])


def test_shape_and_locate_take_steps(cli):
    assert cli("shape --step 'b (h d) -> h b d, d=32' --origin ND --dst NZ -1,96").out == "3,2,-1,16,16\n"
    assert cli("shape --origin HWCN --dst NCHW --depthwise keras 3,3,4,2").out == "8,1,3,3\n"
    assert cli("shape --perm -1,0,-2 2,3,4").out == "4,2,3\n"
    assert cli("locate --step [::-2] 6,4 --offset 5").out == "3,1\n"
    assert cli("locate --step [::-2] 6,4 --index 3,1 --json").json["offset"] == 5
    cli.refuses("locate --step [::-2] 6,4 --index 2,1", saying="leave out")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("window", [2048, 2**22])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_long_irregular_list(monkeypatch, axis, window, order):
    monkeypatch.setattr(stream, "WINDOW_BYTES", window)
    monkeypatch.setattr(windows, "CACHED_BYTES", window)
    shape = [3, 4, 5]
    shape[axis] = 300
    array, positions = noise(shape), np.random.default_rng(0).permutation(300)[:200].tolist()
    steps = ["a b c -> c a b", f"[{':, ' * ((axis + 1) % 3)}{positions}]"]
    logical = array.take(positions, axis).transpose(2, 0, 1)
    expected = oracle.pack(logical, "ND", "FRACTAL_NZ")
    np.save("x.npy", np.asarray(array, order=order))
    fmtcli.convert_file("x.npy", "y.npy", "ND", "NZ", steps=steps, verify=True)
    assert_same(np.load("y.npy"), expected)
    assert_same(fmtcli.convert(array, "ND", "NZ", steps=steps), expected)
    assert array[fmtcli.locate(shape, "ND", "NZ", steps=steps, offset=17).index] == expected.flat[17]


def test_a_long_permutation_of_4_bit_elements_is_undone(cli):
    values, positions = noise((6, 200), "u1") & 15, np.random.default_rng(0).permutation(200).tolist()
    np.save("x.npy", values)
    cli("convert x.npy --cast uint4 -o q.npy")
    cli("convert q.npy -o y.npy --verify --step", f"[:, {positions}]")
    assert_same(np.load("y.npy"), values[:, positions][:, ::2] | values[:, positions][:, 1::2] << 4)
    assert_same(fmtcli.convert(np.load("q.npy"), "ND", dtype="uint4", steps=f"[:, {positions}]"), np.load("y.npy"))
    cli("convert y.npy --to origin --cast uint8 -o back.npy")
    assert_same(np.load("back.npy"), values)


def test_a_pattern_whose_names_contradict_the_layout_is_refused(cli):
    line = "shape --origin NCHW 1,2,3,4 --step"
    cli.refuses(line, "n h w c -> c w h n", saying=["another order than NCHW", "`n c h w`", "other letters"])
    for left in ("n c h w", "n w x y"):
        assert cli(line, f"{left} -> {left[::-1]}").out == "4,3,2,1\n"
    assert cli("shape --origin ND 1,2,3,4 --step", "n h w c -> c w h n").out == "4,3,2,1\n"


def test_one_jump_in_a_list_does_not_make_every_window_small(monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_BYTES", 2**14)
    array, positions = noise((20_000, 8)), [19_999, *range(19_999)]
    np.save("x.npy", array)
    with patch.object(Region, "write", autospec=True, side_effect=Region.write) as write:
        fmtcli.convert_file("x.npy", "y.npy", steps=f"[{positions}]")
    assert_same(np.load("y.npy"), array[positions])
    assert array.nbytes // 2**14 < write.call_count < 200
