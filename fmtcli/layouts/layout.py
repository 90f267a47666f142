"""What a row of the layout table holds, and the letters that name its axes. A typed formula becomes such a row too."""

from collections.abc import Callable
from dataclasses import field
from enum import Enum
from functools import cached_property

from fmtcli.dtypes import DType
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.layouts.formula import Formula, Term
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.placements import Placement, Sizes

_CONVOLUTION_AXES = ("nchw", "ncdhw")  # of a feature map or a weight
_WEIGHT_AXES = ("oihw", "oidhw")
_POSITIONS = ("abcd", "abcde")  # as oneDNN counts them
_ALPHABET = "abcdefghijklmnopqrstuvwxyz"
_CUSTOMARY_ORDERS = ("goidhw", "ncdhw", "mk", _ALPHABET)


def _is_order_of(letters: str, alphabets: tuple[str, ...]) -> bool:
    return any(sorted(letters.lower()) == sorted(alphabet) for alphabet in alphabets)


def is_nchw(letters: str) -> bool:
    """Whether they are an order of NCHW or NCDHW."""
    return _is_order_of(letters, _CONVOLUTION_AXES)


def is_oihw(letters: str) -> bool:
    return _is_order_of(letters, _WEIGHT_AXES)


def are_positions(letters: str) -> bool:
    """Whether they are an order of an unbroken run a, b, c, ..."""
    return _is_order_of(letters, (_ALPHABET[: len(letters)],))


def as_nchw(letters: str) -> str:
    """In lower case, and in the letters of NCDHW if they stand for those.

    >>> as_nchw("IHWO"), as_nchw("acdb"), as_nchw("GOIHW")
    ('chwn', 'nhwc', 'goihw')
    """
    letters = letters.lower()
    for alphabets in (_WEIGHT_AXES, _POSITIONS):
        for alphabet, usual in zip(alphabets, _CONVOLUTION_AXES):
            if _is_order_of(letters, (alphabet,)):
                return letters.translate(str.maketrans(alphabet, usual))
    return letters


def name_same_axes(first: str, second: str) -> bool:
    return sorted(as_nchw(first)) == sorted(as_nchw(second))


def in_customary_order(letters: str) -> str:
    """
    >>> in_customary_order("hwio"), in_customary_order("km"), in_customary_order("bhds")
    ('oihw', 'mk', 'bhds')
    """
    for order in _CUSTOMARY_ORDERS:
        if set(letters) <= set(order) and (order != _ALPHABET or are_positions(letters)):
            return "".join(letter for letter in order if letter in letters)
    return letters


@immutable()
class Example:
    """A tensor small enough to draw."""

    origin: str
    shape: Shape
    parameters: Parameters


class DefaultC0(Enum):
    """Where C0 comes from, if it is neither given nor stored."""

    CHIP = 1  # the chip's table, or else the element's width
    BYTES_32 = 2  # as many elements as fill 32 bytes, on every chip
    NONE = 3


@immutable(eq=False)
class Layout:
    """One way to store a tensor. Its shape, axis maps, packing and unpacking all follow from these fields."""

    name: str
    number: int | None  # Ascend's
    formula: Formula
    logical_axes: str  # named ones, or after "..." the last axes of any tensor
    placement: Placement = field(default_factory=Placement)
    fixed_c0: int | None = None
    default_c0: DefaultC0 = DefaultC0.CHIP
    at_most: Sizes = field(default_factory=dict)  # requirements on the size of an axis
    ranks: tuple[int, int | None] = (0, None)  # the least and the most, for a formula with "..."
    matrix_axes: str | None = None  # how 2-D ND is read, where it can be
    placed_for_c0: int | None = None  # with any other C0 the shape is known, but not where elements go
    holder: DType | None = None  # if set, it is for 4-bit elements alone, which it packs in these words
    shape_only: str | None = None  # why data is refused
    ge_axis_maps: bool = False  # the axis maps follow GE's convention, not the formula
    ge_shape: Callable[[Sizes, int], Shape] | None = None  # what GE's shape engine says, where it can be wrong
    caution: Callable[[Sizes], str | None] | None = None  # a note for the sizes at which its name misleads
    aliases: tuple[str, ...] = ()
    use: str = ""
    example: Example | None = None
    # These two come from the user's spelling, and do not make it another layout.
    typed_as: str | None = None  # the text, if it is a formula, a tag or a word that is in no table
    spelling_notes: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        """Not by identity, so that a layout is still the same after it was sent to a cluster's worker."""
        return isinstance(other, Layout) and (self.name, self.formula) == (other.name, other.formula)

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is ND, or a word such as NCHW."""
        moves_last_axes = self.formula.has_batch and self.logical_axes
        return self.formula.only_permutes and not moves_last_axes and not self.placement.made_of

    @property
    def names_axes(self) -> bool:
        return not self.formula.has_batch

    @cached_property
    def is_free_word(self) -> bool:
        """Whether it is a plain layout of other letters than NCDHW. Such a word can name just the last axes."""
        return self.is_plain and self.names_axes and not is_nchw(self.logical_axes)

    @property
    def binds_by_position(self) -> bool:
        """Whether it takes the last axes as they lie, whatever their names."""
        return self.formula.has_batch and self.typed_as is None

    @property
    def is_formula(self) -> bool:
        """Whether it has no other name than its formula."""
        return self.typed_as is not None and self.name == str(self.formula)

    @property
    def stored_axes(self) -> tuple[tuple[Term, ...], ...]:
        return self.formula.stored_axes

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that it uses."""
        return (*self.formula.parameters, *self.placement.parameters)

    @property
    def takes_tile_sizes(self) -> bool:
        return "c0" in self.parameters or "m0" in self.parameters

    def takes(self, dtype: DType) -> bool:
        return self.holder is None or dtype.bits == 4

    def fits_rank(self, rank: int) -> bool:
        """Whether a tensor stored in this layout can have this many axes."""
        return rank == len(self.stored_axes) if self.names_axes else rank >= len(self.stored_axes)

    def tiles_in(self, shape: Shape) -> Parameters:
        """C0 and M0 as a stored shape shows them."""
        found: dict[str, int] = {}
        if self.fits_rank(len(shape)):
            for (term, *fused), size in zip(reversed(self.stored_axes), reversed(shape)):
                if isinstance(term.modulus, str) and not fused:
                    found.setdefault(term.modulus, size)
        return Parameters.parse(found)
