"""Hypothesis strategies for tensors that a layout takes."""

from hypothesis import strategies as st
from oracle import MATRIX_LAYOUTS

import fmtcli

MOVABLE = [layout.name for layout in fmtcli.list_layouts() if layout.converts and "a 4-bit type" not in layout.requires]
C0S = st.sampled_from([16, 16, 32, 8, 4, 3, 1])


@st.composite
def cases(draw, layout):
    """An origin, a logical shape and parameters that the layout takes."""

    def size(most):
        return draw(st.integers(1, most))

    parameters = (
        {"c0": draw(C0S)} if "c0" in next(e for e in fmtcli.list_layouts() if e.name == layout).parameters else {}
    )
    if layout in ("NC1HWC0_C04", "FRACTAL_ZN_RNN", "FRACTAL_ZN_LSTM") or "_C0_" in layout:
        parameters = {}
    if "RNN" in layout:
        inputs, hidden, state = size(20), size(20), size(20)
        if layout == "ND_RNN_BIAS":
            return "ND", (size(2), hidden * size(4)), parameters | {"hidden_size": hidden}
        rows = draw(st.sampled_from([inputs + state, inputs, state]))
        return "ND", (rows, hidden * size(3)), {"input_size": inputs, "hidden_size": hidden, "state_size": state}
    if layout in MATRIX_LAYOUTS:
        shape = (*draw(st.lists(st.integers(1, 2), max_size=1)), size(140 if "SWIZZLE" in layout else 35), size(35))
        return "ND", shape, parameters | ({"m0": draw(st.sampled_from([16, 1, 5]))} if parameters else {})
    if layout == "ND" or "_NZ" in layout or "_ZZ" in layout:
        shape = draw(st.lists(st.integers(1, 3), max_size=2)) + [size(35), size(35)][: 2 if "ZZ" in layout else size(2)]
        return "ND", tuple(shape), parameters | ({"m0": draw(st.sampled_from([16, 1, 5]))} if "_NZ" in layout else {})
    sizes = {"N": size(20), "C": size(20), "D": size(2), "H": size(3), "W": size(3)}
    if layout in ("FRACTAL_Z", "FRACTAL_Z_3D"):
        parameters["groups"] = draw(st.sampled_from([1, 2, 3, 5, 17]))
        sizes |= {"N": parameters["groups"] * size(40 // parameters["groups"]), "C": size(9)}
    if layout == "FRACTAL_ZN_LSTM":
        sizes |= {"N": 4 * sizes["N"], "C": sizes["N"] + size(20), "H": 1, "W": 1}
    sizes["C"] = {"C1HWC0": 1, "FRACTAL_Z_C04": size(4)}.get(layout, sizes["C"])
    origin = "".join(draw(st.permutations("NCDHW" if "D" in layout else "NCHW")))
    return origin, tuple(sizes[letter] for letter in origin), parameters
