"""Every option, as one row. Commands list theirs by keyword, and the public functions name theirs in signatures."""

from collections.abc import Callable
from typing import Any

from fmtcli.dtypes import parse_dtype
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.layouts.names import Spec, parse_layout, parse_origin
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.tiling import find_chip
from fmtcli.tensors.dims import parse_shape
from fmtcli.tensors.steps import Cast, Depthwise, Permutation, Rearrangement
from fmtcli.tensors.tensor import parse_holder
from fmtcli.text import StandIn, command, either, flag

RESTORE = "origin"  # as a destination
WHOLE = "whole"  # as an origin shape: all that is stored

HEADINGS = (  # in the order of --help
    COMMON := "Common options",
    DESCRIBING := "Describing an input that has no record",
    CHOOSING := "Choosing tensors",
    STEPS := "Steps",
    PARAMETERS := "Parameters of layouts",
    CHECKING := "Checking",
    WRITING := "Writing",
    RUNNING := "Running",
    PRINTING := "Printing",
)


@immutable()
class Option:
    """One that has `parse` is about tensors: its value goes into `Options`, and it is a key in rules files."""

    keyword: str  # in Python, in rules files and in markers
    flags: str  # messages use the first
    metavar: str | None  # None for a switch
    heading: str
    help: str
    parse: Callable[[Any], Any] | None = None  # from text, or from a value in Python or TOML
    if_idle: str = "no tensor that it fits is converted"  # completes "it is ignored:", where it acts on nothing
    may_repeat: bool = False
    number: Callable[[str], float] | None = None  # reads the command line's text, where Python takes only a number


def _parse_destination(value: object) -> Spec | str:
    return RESTORE if str(value).strip().lower() == RESTORE else parse_layout(value)


def _parse_origin_shape(value: object) -> Shape | str:
    return WHOLE if isinstance(value, str) and value.strip().lower() == WHOLE else parse_shape(value)


def _parameter(name: str) -> Callable[[object], object]:
    return lambda value: getattr(Parameters.parse({name: value}), name)


def offset(text: str) -> int:
    """Addresses are often pasted in hexadecimal."""
    return int(text, 16 if text.strip().lower().startswith("0x") else 10)


_RECURRENT = "it is for the recurrent layouts"
# fmt: off
_ROWS = (
    # What the tensors are, and what they become
    Option("src", "--from", "LAYOUT", COMMON, "The layout of the input. An input with a record does not need this.",
           parse_layout, "no tensor has a rank that fits it"),
    Option("dst", "--to --dst", "LAYOUT", COMMON,
           "The layout that you want. `origin` restores the first plain form, but undoes no cast, slice or join.",
           _parse_destination, "no tensor has a conversion to undo, or every rule names its own layout"),
    Option("origin", "--origin", "LAYOUT", DESCRIBING, "The plain layout in which --origin-shape is written.",
           parse_origin, "it is for packed tensors, and a plain tensor's origin is its own layout"),
    Option("origin_shape", "--origin-shape", "DIMS", DESCRIBING,
           "The logical shape of a packed tensor that has no record, or `whole`.",
           _parse_origin_shape, "it is for packed tensors that have no record"),
    Option("shape", "--shape", "DIMS", DESCRIBING, "The stored shape of a raw input.",
           parse_shape, "it is for raw bytes, and these tensors have their shapes"),
    Option("dtype", "--dtype", "DTYPE", COMMON,
           "The type of the elements, such as fp16 or bf16. The bytes are not changed.",
           parse_dtype, "no chosen tensor has elements that it can name"),
    Option("holder", "--holder", "DTYPE", PARAMETERS,
           "The integers that hold 4-bit or 2-bit elements: uint8, int8 or int32.",
           parse_holder, "it is for 4-bit and 2-bit elements"),
    Option("soc", "--soc", "CHIP", PARAMETERS,
           "Use the C0 and M0 of this chip. Give its name or its CANN platform .ini file.",
           find_chip, "it is for layouts whose tiles are still to be chosen"),
    Option("c0", "--c0", "N", PARAMETERS,
           "The width of a tile. Default: 16 for most types, 32 for 1-byte types, 64 for 4-bit types.",
           _parameter("c0"), "it is for layouts that have a C0"),
    Option("m0", "--m0", "N", PARAMETERS, "The height of an NZ tile, or m0 in a formula. Default: 16.",
           _parameter("m0"), "it is for layouts that have an M0"),
    Option("groups", "--groups", "N", COMMON, "The number of groups of the convolution.",
           _parameter("groups"), "it is for layouts that have groups"),
    Option("input_size", "--input-size", "N", PARAMETERS, "The input size of a recurrent layer.",
           _parameter("input_size"), _RECURRENT),
    Option("hidden_size", "--hidden-size", "N", PARAMETERS, "The hidden size of a recurrent layer.",
           _parameter("hidden_size"), _RECURRENT),
    Option("state_size", "--state-size", "N", PARAMETERS,
           "The state size of a recurrent layer. Default: the hidden size.",
           _parameter("state_size"), _RECURRENT),
    Option("reshape_type", "--reshape-type", "AXES", PARAMETERS,
           "Which axes a shape has, if it has fewer than its layout. For example, CH.",
           _parameter("reshape_type"), "it is for shapes with fewer axes than their origin"),
    Option("steps", "--step", "TEXT", STEPS,
           "An einops pattern or a NumPy index, such as 'o i -> i o' or '[:, :128]'. May be repeated.",
           Rearrangement.parse, may_repeat=True),
    Option("perm", "--perm", "P", STEPS, "Put the axes in this order, such as 0,2,3,1 or `reverse`.",
           Permutation.parse),
    Option("depthwise", "--depthwise", "torch|keras", STEPS,
           "The input is a depthwise kernel: [N,1,H,W] in N groups for torch, [H,W,C,M] for keras.",
           Depthwise.parse),
    Option("cast", "--cast", "DTYPE", STEPS,
           "Cast the values to this type. A float type rounds to nearest even, and applies a quantised model's "
           "scales. An integer type needs whole numbers, except in conv, which rounds its sums.",
           Cast.parse),

    # Reading
    Option("input_container", "--input-container", "KIND", DESCRIBING,
           "Read the input as this kind of file, such as raw."),
    Option("ignore_record", "--ignore-record", None, DESCRIBING,
           "Ignore the layout records and the quantisation scheme, and use only the options."),
    Option("tensor", "--tensor", "GLOB", CHOOSING, "Work only on these tensors. May be repeated.", may_repeat=True),
    Option("exclude", "--exclude", "GLOB", CHOOSING, "Do not work on these tensors. May be repeated.", may_repeat=True),
    Option("threads", "--threads", "N", RUNNING, "The number of threads. Default: the number of usable cores.",
           number=int),

    # Converting and writing
    Option("output", "-o --output", "PATH", COMMON, "The output. Default: INPUT's name with the layout added."),
    Option("force", "--force -f", None, COMMON, "Replace an existing output."),
    Option("rules", "--rules", "PATH", CHOOSING, "A TOML file that gives tensors their own options. May be repeated.",
           may_repeat=True),
    Option("ranks", "--ranks", "N", WRITING,
           "The number of tensor-parallel ranks to write. Put {rank} in the output's name."),
    Option("scheme", "--scheme", "NAME", WRITING,
           "The scheme for quantised weights: compressed-tensors, gptq, gptq-v2, awq, modelslim, or the input's own."),
    Option("only", "--only", "GLOB", CHOOSING, "Leave all other tensors out of the output.", may_repeat=True),
    Option("drop", "--drop", "GLOB", CHOOSING, "Leave these tensors out of the output.", may_repeat=True),
    Option("cast_all", "--cast-all", "DTYPE", STEPS, "Cast every float tensor, also those that are only copied."),
    Option("dry_run", "--dry-run", None, CHECKING, "Print the plan for each tensor, and write nothing."),
    Option("verify", "--verify", None, CHECKING, "Read the result back and check it, before the output appears."),
    Option("strict", "--strict", None, CHECKING,
           "Treat every warning as an error. With --rules, every tensor of rank 2 or more needs a rule."),
    Option("out_dir", "--out-dir", "PATH", WRITING, "Convert each INPUT into this folder, under its own name."),
    Option("container", "--container", "KIND", WRITING,
           "The kind of output, such as safetensors, pytorch or mindspore. Default: from the output's name."),
    Option("add_to", "--add-to", None, WRITING, "Add the converted values to those in the existing OUTPUT."),
    Option("no_record", "--no-record", None, WRITING, "Write no layout records."),
    Option("no_sync", "--no-sync", None, WRITING, "Do not wait until the data is on the disk (fsync)."),
    Option("scheduler", "--scheduler", "ADDRESS", RUNNING,
           "Convert a checkpoint's shards, or many files, on this Dask cluster."),

    # Looking
    Option("explain", "--explain", None, COMMON,
           "Also print the formula, the causes of padding, the alignment and the axis maps."),
    Option("index", "--index", "I", COMMON, "Find the element with this logical index, such as 3,17,0,0."),
    Option("offset", "--offset", "N", COMMON, "Find the element at this offset. It counts elements, not bytes.",
           number=offset),
    Option("check_padding", "--check-padding", None, COMMON,
           "Check that all padding is zero. If it is not, the exit status is 1."),
    Option("stats", "--stats", None, COMMON,
           "Also print min, max and mean, and count the zeros and the NaNs or infinities."),

    # Comparing
    Option("a_layout", "--a-layout", "LAYOUT", COMMON, "The layout of A. You do not need it if A has a record."),
    Option("b_layout", "--b-layout", "LAYOUT", COMMON, "The layout of B. You do not need it if B has a record."),
    Option("a_dtype", "--a-dtype", "DTYPE", DESCRIBING, "Like --dtype, but only for A."),
    Option("b_dtype", "--b-dtype", "DTYPE", DESCRIBING, "Like --dtype, but only for B."),
    Option("atol", "--atol", "X", COMMON, "The absolute tolerance. Default: 0.", number=float),
    Option("rtol", "--rtol", "X", COMMON, "The relative tolerance. Default: 0.", number=float),
    Option("max_mismatch", "--max-mismatch", "SHARE", COMMON,
           "Allow this share of the elements to differ: 0.001 is 0.1%.", number=float),
    Option("min_cosine", "--min-cosine", "X", COMMON, "Require at least this cosine similarity, such as 0.999.",
           number=float),
    Option("pair", "--pair", "BY", CHOOSING, "Pair the tensors by `names` (the default), or by `values` if renamed."),

    # Convolving
    Option("mode", "--mode", "MODE", COMMON, "layer (the default), valid, flipped or inverse."),
    Option("stride", "--stride", "N", COMMON, "The stride of a layer: one number, or one for each spatial axis."),
    Option("padding", "--padding", "N", COMMON, "The zeros that a layer adds on both sides of each spatial axis."),
    Option("dilation", "--dilation", "N", COMMON, "The dilation of a layer."),
    Option("sparsity", "--sparsity", "N", COMMON,
           "Keep every Nth term of a volume convolution. Give one number or three."),
    Option("input_layout", "--input-layout", "LAYOUT", DESCRIBING,
           "The input's layout. Default: its record, else NCHW or NCDHW."),
    Option("weight_layout", "--weight-layout", "LAYOUT", DESCRIBING,
           "The weight's layout. Default: its record, else NCHW or NCDHW."),
    Option("input_shape", "--input-shape", "DIMS", DESCRIBING, "The input's logical shape, if it is raw or packed."),
    Option("weight_shape", "--weight-shape", "DIMS", DESCRIBING, "The weight's logical shape, if it is raw or packed."),
    Option("input_tensor", "--input-tensor", "NAME", CHOOSING, "The name of the input, in a file of many tensors."),
    Option("weight_tensor", "--weight-tensor", "NAME", CHOOSING, "The name of the weight, in a file of many tensors."),

    # Printing
    Option("top", "--top", "N", PRINTING, "List the first N mismatches of each tensor. Default: 5."),
    Option("with_map", "--map", None, PRINTING, "Draw a map of the mismatches, even if the output is not a terminal."),
    Option("picture", "--picture", "PATH", PRINTING, "Draw where the worst tensor is wrong, in this .png file."),
    Option("as_csv", "--csv", None, PRINTING, "Print CSV, with one row of figures for each tensor."),
    Option("as_json", "--json", None, PRINTING, "Print JSON on stdout, in place of the result and the summary."),
    Option("quiet", "--quiet -q", None, PRINTING, "Print only results, warnings and errors."),
)
# fmt: on
TABLE = {row.keyword: row for row in _ROWS}


def of_convert(*keywords: str) -> dict[str, StandIn]:
    """For advice that only a conversion can follow."""

    def stand_in(keyword: str) -> StandIn:
        return lambda value: f"{command('convert')}'s {flag(keyword, value)}"

    return {keyword: stand_in(keyword) for keyword in keywords}


# What a job's messages say in place of an option that the job lacks.
WHEN_READING = of_convert("cast", "perm", "out_dir") | {"exclude": lambda _: "do not choose"}
WHEN_READING_TWO = WHEN_READING | {"input_container": lambda _: "it a name that ends in .bin"}
WHEN_COMPARING = WHEN_READING_TWO | {
    "src": either("a_layout", "b_layout"),
    "only": lambda pattern: flag("tensor", pattern),
    "steps": lambda step: flag("steps", step),  # a hint names a step to say what happened, not to advise it
}
