"""Every layout, declared once. A new layout is a new row."""

from dataclasses import replace
from functools import cache

from fmtcli.index.sizes import Shape, ceil_div, times
from fmtcli.layouts.layout import Example, Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.placements import CUBE, FourChannels, Gates, Groups, Lstm, Recurrent, Sizes

_NUMBERED_ORDERS = {"NCHW": 0, "NHWC": 1, "CHWN": 14, "HWCN": 16, "NDHWC": 27, "NCDHW": 30, "DHWCN": 31, "DHWNC": 36}
_FRAMEWORK_NAMES = {"NCHW": "OIHW", "NHWC": "OHWI", "HWCN": "HWIO", "NCDHW": "OIDHW", "DHWCN": "DHWIO"}


@cache
def plain_layout(letters: str) -> Layout:
    """The row for any order of the letters NCHW or NCDHW."""
    origin, shape = ("NCDHW", (1, 2, 2, 2, 3)) if "D" in letters else ("NCHW", (1, 2, 2, 3))
    return Layout(
        letters,
        _NUMBERED_ORDERS.get(letters),
        " ".join(letters.lower()),
        letters.lower(),
        aliases=tuple(_FRAMEWORK_NAMES.get(letters, "").split()),
        use="a plain axis order",
        example=Example(origin, shape, Parameters()),
    )


def _ge_transposed_shape(size: Sizes, c0: int) -> Shape:
    return times(size["d"], ceil_div(size["n"], CUBE), size["h"], size["w"]), ceil_div(size["c"], c0), CUBE, c0


def _ge_diagonal_shape(size: Sizes, c0: int) -> Shape:
    return ceil_div(size["c"], c0), size["h"], size["w"], ceil_div(size["n"], CUBE), c0, c0


ND = Layout("ND", 2, "...", "", use="plain, with unnamed axes of any rank", example=Example("ND", (2, 3), Parameters()))

_FEATURE_MAP = Layout(
    "NC1HWC0",
    3,
    "n c1 h w c0",
    "nchw",
    {"c": "c0"},
    aliases=("5HD",),
    use="feature maps",
    example=Example("NCHW", (1, 6, 1, 3), Parameters(c0=4)),
)
_NZ = Layout(
    "FRACTAL_NZ",
    29,
    "... k1 m1 m0 k0",
    "mk",
    {"m": "m0", "k": "c0"},
    ranks=(1, None),
    ge_axis_maps=True,
    aliases=("NZ", "FRAC_NZ"),
    use="matrices, for matrix multiplication",
    example=Example("ND", (6, 7), Parameters(c0=4, m0=4)),
)

PACKED = (
    _FEATURE_MAP,
    replace(
        _FEATURE_MAP, name="NC1HWC0_C04", number=12, fixed_c0=4, aliases=("5HD_C04",), use="images, for a first layer"
    ),
    Layout(
        "NDC1HWC0",
        32,
        "n d c1 h w c0",
        "ncdhw",
        {"c": "c0"},
        aliases=("6HD",),
        use="3-D feature maps",
        example=Example("NCDHW", (1, 6, 2, 1, 3), Parameters(c0=4)),
    ),
    Layout(
        "FRACTAL_Z",
        4,
        "(g c1 h w) n1 n0 c0",
        "nchw",
        {"n": CUBE, "c": "c0"},
        Groups(),
        matrix_axes="cn",
        aliases=("FZ", "FracZ", "FRAC_Z", "FRACTAL_ZN"),
        use="convolution weights, also grouped and depthwise",
        example=Example("NCHW", (6, 2, 1, 2), Parameters(c0=8, groups=3)),
    ),
    Layout(
        "FRACTAL_Z_3D",
        33,
        "(g d c1 h w) n1 n0 c0",
        "ncdhw",
        {"n": CUBE, "c": "c0"},
        Groups(),
        aliases=("FZ_3D",),
        use="3-D convolution weights, also grouped",
        example=Example("NCDHW", (6, 2, 2, 1, 1), Parameters(c0=8, groups=3)),
    ),
    Layout(
        "FRACTAL_Z_3D_TRANSPOSE",
        37,
        "(d n1 h w) c1 c0 n0",
        "ncdhw",
        {"c": CUBE, "n": "c0"},
        ge_shape=_ge_transposed_shape,
        use="3-D convolution weights, with N and C swapped",
        example=Example("NCDHW", (6, 3, 2, 1, 1), Parameters(c0=4)),
    ),
    Layout(
        "FRACTAL_Z_C04",
        13,
        "z1 n1 n0 z0",
        "nchw",
        {"n": CUBE, "z": "c0"},
        FourChannels(),
        at_most={"c": 4},
        aliases=("FZ_C04",),
        use="a first layer's weights",
        example=Example("NCHW", (2, 3, 1, 3), Parameters(c0=8)),
    ),
    Layout(
        "FRACTAL_Z_WINO",
        48,
        "c1 n1 n01 (h w) n00 c0",
        "nchw",
        {"n": CUBE, "n0": 8, "c": "c0"},
        use="weights for Winograd convolution (moved, not transformed)",
        example=Example("NCHW", (10, 3, 1, 2), Parameters(c0=4)),
    ),
    Layout(
        "C1HWNCoC0",
        25,
        "c1 h w n c0 c0",
        "nchw",
        {"c": "c0"},
        ge_shape=_ge_diagonal_shape,
        use="depthwise weights, on a diagonal",
        example=Example("HWCN", (1, 2, 6, 1), Parameters(c0=4)),
    ),
    Layout(
        "C1HWC0",
        49,
        "n1 h w n0",
        "nchw",
        {"n": "c0"},
        at_most={"c": 1},
        use="depthwise weights",
        example=Example("NCHW", (6, 1, 1, 3), Parameters(c0=4)),
    ),
    _NZ,
    *(
        replace(
            _NZ,
            name=f"FRACTAL_NZ_C0_{c0}",
            number=number,
            fixed_c0=c0,
            aliases=(f"NZ_C0_{c0}",),
            use=f"FRACTAL_NZ with C0 = {c0}",
            example=Example("ND", (6, 7) if c0 < 32 else (2, 4), Parameters(c0=c0, m0=4)),
        )
        for c0, number in ((2, 52), (4, 53), (8, 54), (16, 50), (32, 51))
    ),
    Layout(
        "FRACTAL_ZZ",
        28,
        "... m1 k1 m0 k0",
        "mk",
        {"m": "c0", "k": "c0"},
        ranks=(2, None),
        aliases=("ZZ",),
        use="matrices, tiled row by row",
        example=Example("ND", (6, 7), Parameters(c0=4)),
    ),
    Layout(
        "FRACTAL_ZN_RNN",
        44,
        "... r1 q1 q0 r0",
        "kx",
        {"r": "c0", "q": CUBE},
        Recurrent(),
        ranks=(2, None),
        placed_for_c0=16,
        use="recurrent weights",
        example=Example("ND", (5, 4), Parameters(c0=16, input_size=3, hidden_size=2)),
    ),
    Layout(
        "ND_RNN_BIAS",
        43,
        "... q",
        "x",
        placement=Gates(),
        ranks=(1, None),
        use="recurrent biases",
        example=Example("ND", (9,), Parameters(c0=4, hidden_size=3)),
    ),
    Layout(
        "FRACTAL_ZN_LSTM",
        38,
        "r1 q1 q0 r0",
        "nchw",
        {"r": "c0", "q": CUBE},
        Lstm(),
        fixed_c0=16,
        at_most={"h": 1, "w": 1},
        use="LSTM weights",
        example=Example("HWCN", (1, 1, 5, 8), Parameters(c0=16)),
    ),
    Layout(
        "NYUV_A",
        46,
        "... (h1 h0) (w1 w0) c",
        "hwc",
        {"h": 16, "w": 64},
        ranks=(3, 4),
        shape_only="no public source says where its elements go",
        use="aligned YUV images",
    ),
)

PLAIN = tuple(map(plain_layout, _NUMBERED_ORDERS))
LAYOUTS = (ND, *PLAIN, *PACKED)

# The axes that a shape of rank 2, 3 and 4 is taken to have, where it is short of its origin's. Rank 1 is C.
DEFAULT_RESHAPE_TYPES = {
    "NCHW": ("CH", "CHW"),
    "NHWC": ("HW", "HWC"),
    "HWCN": ("CN", "WCN"),
    "CHWN": ("WN", "HWN"),
    "NDHWC": ("WC", "HWC", "DHWC"),
    "NCDHW": ("HW", "DHW", "CDHW"),
    "DHWCN": ("CN", "WCN", "HWCN"),
    "DHWNC": ("NC", "WNC", "HWNC"),
}
