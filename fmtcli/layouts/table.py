"""Every layout, declared once. A new layout is a new row."""

from dataclasses import replace
from functools import cache

from fmtcli.dtypes import DTYPES
from fmtcli.index.sizes import Shape, ceil_div, times
from fmtcli.layouts.formula import Formula, Term, parse_formula
from fmtcli.layouts.layout import DefaultC0, Example, Layout, is_nchw
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.placements import CUBE, FourChannels, Gates, Groups, Lstm, Recurrent, Sizes

_NUMBERED_ORDERS = {"NCHW": 0, "NHWC": 1, "CHWN": 14, "HWCN": 16, "NDHWC": 27, "NCDHW": 30, "DHWCN": 31, "DHWNC": 36}
_FRAMEWORK_NAMES = {"NCHW": "OIHW", "NHWC": "OHWI", "HWCN": "HWIO", "NCDHW": "OIDHW", "DHWCN": "DHWIO"}


@cache
def plain_layout(letters: str) -> Layout:
    """The row for any order of distinct letters, such as NHWC or BSHD."""
    letters = letters.upper()
    origin, shape = ("NCDHW", (1, 2, 2, 2, 3)) if "D" in letters else ("NCHW", (1, 2, 2, 3))
    return Layout(
        letters,
        _NUMBERED_ORDERS.get(letters),
        Formula(tuple((Term(letter),) for letter in letters.lower())),
        letters.lower(),
        aliases=tuple(_FRAMEWORK_NAMES.get(letters, "").split()),
        use="a plain axis order",
        example=Example(origin, shape, Parameters()) if is_nchw(letters) else None,
    )


def _ge_transposed_shape(size: Sizes, c0: int) -> Shape:
    return times(size["d"], ceil_div(size["n"], CUBE), size["h"], size["w"]), ceil_div(size["c"], c0), CUBE, c0


def _ge_diagonal_shape(size: Sizes, c0: int) -> Shape:
    return ceil_div(size["c"], c0), size["h"], size["w"], ceil_div(size["n"], CUBE), c0, c0


ND = Layout(
    "ND",
    2,
    parse_formula("..."),
    "",
    use="plain, with unnamed axes of any rank",
    example=Example("ND", (2, 3), Parameters()),
)

_FEATURE_MAP = Layout(
    "NC1HWC0",
    3,
    parse_formula("n,c/c0,h,w,c%c0"),
    "nchw",
    aliases=("5HD",),
    use="feature maps",
    example=Example("NCHW", (1, 6, 1, 3), Parameters(c0=4)),
)
_NZ = Layout(
    "FRACTAL_NZ",
    29,
    parse_formula("...,k/c0,m/m0,m%m0,k%c0"),
    "mk",
    ranks=(1, None),
    ge_axis_maps=True,
    aliases=("NZ", "FRAC_NZ"),
    use="matrices, for matrix multiplication",
    example=Example("ND", (6, 7), Parameters(c0=4, m0=4)),
)

ASCEND = (
    _FEATURE_MAP,
    replace(
        _FEATURE_MAP, name="NC1HWC0_C04", number=12, fixed_c0=4, aliases=("5HD_C04",), use="images, for a first layer"
    ),
    Layout(
        "NDC1HWC0",
        32,
        parse_formula("n,d,c/c0,h,w,c%c0"),
        "ncdhw",
        aliases=("6HD",),
        use="3-D feature maps",
        example=Example("NCDHW", (1, 6, 2, 1, 3), Parameters(c0=4)),
    ),
    Layout(
        "FRACTAL_Z",
        4,
        parse_formula("(g c/c0 h w),n/16,n%16,c%c0"),
        "nchw",
        Groups(),
        matrix_axes="cn",
        aliases=("FZ", "FracZ", "FRAC_Z", "FRACTAL_ZN"),
        use="convolution weights, also grouped and depthwise",
        example=Example("NCHW", (6, 2, 1, 2), Parameters(c0=8, groups=3)),
    ),
    Layout(
        "FRACTAL_Z_3D",
        33,
        parse_formula("(g d c/c0 h w),n/16,n%16,c%c0"),
        "ncdhw",
        Groups(),
        aliases=("FZ_3D",),
        use="3-D convolution weights, also grouped",
        example=Example("NCDHW", (6, 2, 2, 1, 1), Parameters(c0=8, groups=3)),
    ),
    Layout(
        "FRACTAL_Z_3D_TRANSPOSE",
        37,
        parse_formula("(d n/c0 h w),c/16,c%16,n%c0"),
        "ncdhw",
        ge_shape=_ge_transposed_shape,
        use="3-D convolution weights, with N and C swapped",
        example=Example("NCDHW", (6, 3, 2, 1, 1), Parameters(c0=4)),
    ),
    Layout(
        "FRACTAL_Z_C04",
        13,
        parse_formula("z/c0,n/16,n%16,z%c0"),
        "nchw",
        FourChannels(),
        at_most={"c": 4},
        aliases=("FZ_C04",),
        use="a first layer's weights",
        example=Example("NCHW", (2, 3, 1, 3), Parameters(c0=8)),
    ),
    Layout(
        "FRACTAL_Z_WINO",
        48,
        parse_formula("c/c0,n/16,n/8%2,(h w),n%8,c%c0"),
        "nchw",
        use="weights for Winograd convolution (moved, not transformed)",
        example=Example("NCHW", (10, 3, 1, 2), Parameters(c0=4)),
    ),
    Layout(
        "C1HWNCoC0",
        25,
        parse_formula("c/c0,h,w,n,c%c0,c%c0", allows_diagonal=True),
        "nchw",
        ge_shape=_ge_diagonal_shape,
        use="depthwise weights, on a diagonal",
        example=Example("HWCN", (1, 2, 6, 1), Parameters(c0=4)),
    ),
    Layout(
        "C1HWC0",
        49,
        parse_formula("n/c0,h,w,n%c0"),
        "nchw",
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
        parse_formula("...,m/c0,k/c0,m%c0,k%c0"),
        "mk",
        ranks=(2, None),
        aliases=("ZZ",),
        use="matrices, tiled row by row",
        example=Example("ND", (6, 7), Parameters(c0=4)),
    ),
    Layout(
        "FRACTAL_ZN_RNN",
        44,
        parse_formula("...,r/c0,q/16,q%16,r%c0"),
        "kx",
        Recurrent(),
        ranks=(2, None),
        placed_for_c0=16,
        use="recurrent weights",
        example=Example("ND", (5, 4), Parameters(c0=16, input_size=3, hidden_size=2)),
    ),
    Layout(
        "ND_RNN_BIAS",
        43,
        parse_formula("...,q"),
        "x",
        placement=Gates(),
        ranks=(1, None),
        use="recurrent biases",
        example=Example("ND", (9,), Parameters(c0=4, hidden_size=3)),
    ),
    Layout(
        "FRACTAL_ZN_LSTM",
        38,
        parse_formula("r/c0,q/16,q%16,r%c0"),
        "nchw",
        Lstm(),
        fixed_c0=16,
        at_most={"h": 1, "w": 1},
        use="LSTM weights",
        example=Example("HWCN", (1, 1, 5, 8), Parameters(c0=16)),
    ),
    Layout(
        "NYUV_A",
        46,
        parse_formula("...,(h/16 h%16),(w/64 w%64),c"),
        "hwc",
        ranks=(3, 4),
        shape_only="no public source says where its elements go",
        use="aligned YUV images",
    ),
)


def _fractal_order(name: str, text: str, use: str, *aliases: str) -> Layout:
    return Layout(
        name,
        None,
        parse_formula(text),
        "mk",
        default_c0=DefaultC0.BYTES_32,
        ranks=(2, None),
        aliases=aliases,
        use=use,
        example=Example("ND", (5, 7), Parameters(c0=4, m0=3)),
    )


# As CATLASS and AscendC write them. Only in these names does the case of a letter matter.
FRACTAL_ORDERS = (
    _fractal_order("zN", "...,k/c0,m/m0,m%m0,k%c0", "matrices: rows in a tile, columns of tiles"),
    _fractal_order("zZ", "...,m/m0,k/c0,m%m0,k%c0", "matrices: rows in a tile, rows of tiles", "Zz"),
    _fractal_order("nZ", "...,m/c0,k/m0,k%m0,m%c0", "matrices: columns in a tile, rows of tiles", "Zn"),
    _fractal_order("nN", "...,k/m0,m/c0,k%m0,m%c0", "matrices: columns in a tile, columns of tiles", "Nn"),
)


def _tensorrt(name: str, text: str, printed_as: str) -> Layout:
    formula = parse_formula(text)
    origin, shape = ("NCDHW", (1, 3, 2, 1, 2)) if "d" in formula.letters else ("NCHW", (1, 3, 2, 2))
    return Layout(
        name,
        None,
        formula,
        origin.lower(),
        aliases=("k" + name, printed_as),
        use="TensorRT's feature maps",
        example=Example(origin, shape, Parameters()),
    )


def _batch_inside_channels(size: Sizes) -> str | None:
    if size["n"] in (0, 1) or 0 <= size["c"] <= 4:
        return None
    return "MNN's NC4HW4 stores the channel blocks outside N, although its name puts N first; CHW4 stores N outside"


def _quantised(name: str, text: str, example: Shape, use: str) -> Layout:
    return Layout(
        name,
        None,
        parse_formula(text),
        "kn",
        holder=DTYPES["int32"],
        use=use,
        example=Example("KN", example, Parameters()),
    )


OTHER_STACKS = (
    *(_tensorrt(f"CHW{size}", f"n,c/{size},h,w,c%{size}", f"NC/{size}HW{size}") for size in (2, 4, 16, 32)),
    *(_tensorrt(f"HWC{size}", f"n,h,w,(c/{size} c%{size})", f"NHWC{size}") for size in (8, 16)),
    _tensorrt("DHWC8", "n,d,h,w,(c/8 c%8)", "NDHWC8"),
    _tensorrt("CDHW32", "n,c/32,d,h,w,c%32", "NC/32DHW32"),
    replace(
        _FEATURE_MAP, name="NC1HWC2", number=None, default_c0=DefaultC0.NONE, aliases=(), use="Rockchip's feature maps"
    ),
    Layout(
        "NC4HW4",
        None,
        parse_formula("c/4,n,h,w,c%4"),
        "nchw",
        caution=_batch_inside_channels,
        use="MNN's feature maps",
        example=Example("NCHW", (2, 6, 1, 2), Parameters()),
    ),
    Layout(
        "COL32",
        None,
        parse_formula("...,k/32,m,k%32"),
        "mk",
        ranks=(2, None),
        use="cuBLASLt's matrices",
        example=Example("ND", (2, 34), Parameters()),
    ),
    Layout(
        "SWIZZLE_32_4_4",
        None,
        parse_formula("...,m/128,k/4,m%32,m/32%4,k%4"),
        "mk",
        ranks=(2, None),
        use="the block scales of MXFP8 and NVFP4",
        example=Example("ND", (70, 3), Parameters()),
    ),
    _quantised("GPTQ", "k/8,(n k%8)", (10, 2), "GPTQ's 4-bit weights"),
    _quantised("AWQ", "k,(n/8 n%2 n/2%4)", (2, 12), "AutoAWQ's 4-bit weights, for GEMM"),
    _quantised("MARLIN", "k/16,(n/64 n%8 k/2%4 n/16%4 k%2 n/8%2 k/8%2)", (16, 9), "Marlin's 4-bit weights"),
)

PACKED = (*ASCEND, *FRACTAL_ORDERS, *OTHER_STACKS)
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
