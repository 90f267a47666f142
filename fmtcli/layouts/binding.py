"""Which axis of a tensor each letter of a layout stands for."""

from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.layouts.layout import Layout, are_positions, as_nchw, is_nchw, is_oihw, name_same_axes
from fmtcli.layouts.names import unknown_layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import DEFAULT_RESHAPE_TYPES, ND, plain_layout
from fmtcli.text import flag

_AMBIGUOUS_WITH_ND = "with ND on the other side it could mean either moving the axes or only renaming them"


@immutable()
class Binding:
    axes: str  # the layout's letter for each of the tensor's last axes; any before them are left as they are
    names: str | None = None  # the same axes as the origin names them, or as they are taken to be named
    notes: tuple[str, ...] = ()


def wrong_rank(layout: Layout, shape: Shape) -> str:
    return f"{layout.name} has {len(layout.logical_axes)} axes, but shape {show(shape)} has rank {len(shape)}"


def require_partner(layout: Layout | None, other: Layout | None) -> None:
    """A typed word that is in no table is a layout only beside one that has its letters. Else it is likelier a slip."""
    if layout is None or layout.typed_as is None or not layout.is_plain:
        return
    if other and are_partners(layout, other):
        return
    if other == ND:
        reason = f": {_AMBIGUOUS_WITH_ND}, so name the axes on both sides or give {flag('perm')}"
    elif other and other.binds_by_position:
        reason = f": {other.name} takes the last axes by position and not by name, so write ND for this side"
    elif other:
        reason = f": as an order of axes, it would need the letters of {other.name}"
    else:
        reason = ": an order of axes is a layout only where the other side has the same letters"
    if layout.typed_as.isalpha():
        raise unknown_layout(layout.typed_as, reason)
    raise FmtError(f"formula '{layout.typed_as}' only permutes{reason}")


def are_partners(word: Layout, other: Layout) -> bool:
    """Whether `other` has the letters of a plain layout."""
    letters = word.logical_axes
    if other == ND:
        return False
    if is_nchw(letters):
        return True
    if other.binds_by_position:  # only where names and positions agree
        return letters == other.logical_axes
    if other.formula.has_batch:
        letters = letters[-len(other.logical_axes) :]
    return name_same_axes(letters, other.logical_axes)


def takes_leading_axes(word: Layout, other: Layout | None) -> bool:
    """Whether a tensor may have more axes than `word` names, as NK beside `...,n/2,k,n%2`."""
    return word.is_free_word and other is not None and other != ND and other.formula.has_batch


def origin_for(layout: Layout, letters: str, rank: int) -> Layout:
    """The word that a step's letters for a tensor's last axes make, if `layout` takes those by name. Else ND."""
    if layout.formula.has_batch and layout.typed_as:
        letters = letters[-len(layout.logical_axes) :]
    elif layout.formula.has_batch or len(letters) != rank:
        return ND
    is_same = sorted(letters.lower()) == sorted(layout.logical_axes)
    is_equivalent = (is_oihw(letters) or is_nchw(letters)) and name_same_axes(letters, layout.logical_axes)
    return plain_layout(letters) if is_same or is_equivalent else ND


def bind_axes(layout: Layout, origin: Layout, shape: Shape, given: Parameters) -> Binding:
    """For a tensor that is no scalar, and a pair that is not ND and a plain layout."""
    if layout.formula.has_batch:
        notes = _check_rank(layout, shape)
        if layout.binds_by_position:
            return Binding(layout.logical_axes[: len(shape)], notes=notes)
    if origin == ND:
        return _against_nd(layout, shape, given)
    if len(shape) > len(origin.logical_axes) and not (layout.is_plain or layout.formula.has_batch):
        raise FmtError(wrong_rank(origin, shape) + "; name every axis, or begin the formula with ...")
    present, notes = _present_axes(origin, shape, given)
    if layout.formula.has_batch:
        return _last_axes(layout, origin, present)
    letter_for = _translation(origin.logical_axes, layout.logical_axes)
    if letter_for is None:
        raise FmtError(
            f"{layout.name} has the axes {_listed(layout.logical_axes)}, and {origin.name} has "
            f"{_listed(origin.logical_axes)}; use the same letters on both sides"
        )
    return Binding("".join(letter_for[letter] for letter in present.lower()), present, notes)


def _listed(letters: str) -> str:
    return ", ".join(letters.upper())


def _translation(origin: str, layout: str) -> dict[str, str] | None:
    """The layout's letter for each of the origin's. Between NCHW and NCDHW, D is an axis of 1."""
    may_differ_in_d = all(is_nchw(letters) or is_oihw(letters) for letters in (origin, layout))
    if not (may_differ_in_d or name_same_axes(origin, layout)):
        return None
    own = dict(zip(as_nchw(layout), layout))
    return {letter: own.get(usual, usual) for letter, usual in zip(origin, as_nchw(origin))}


def _last_axes(layout: Layout, origin: Layout, present: str) -> Binding:
    """A typed formula that begins with "..."."""
    last = present[-len(layout.logical_axes) :]
    if name_same_axes(last, layout.logical_axes) and (letter_for := _translation(last.lower(), layout.logical_axes)):
        return Binding("".join(letter_for[letter] for letter in last.lower()), last)
    origin_has_m_or_k = "m" in origin.logical_axes or "k" in origin.logical_axes
    if layout.logical_axes == "mk" and layout.formula.has_tile and not origin_has_m_or_k:
        return Binding("mk", last, (f"m and k are taken to be the last two axes, {last[0]} and {last[1]}",))
    raise FmtError(
        f"{layout.name} takes last axes named {_listed(layout.logical_axes)}, but {origin.name} ends in "
        f"{_listed(last)}; use the same letters on both sides"
    )


def _against_nd(layout: Layout, shape: Shape, given: Parameters) -> Binding:
    axes = layout.logical_axes
    is_whole_tensor = not layout.formula.has_batch
    if layout.typed_as is not None and not layout.formula.has_tile:
        raise FmtError(f"{layout.name} has no tile, so {_AMBIGUOUS_WITH_ND}; {_name(axes)}")
    if is_whole_tensor and len(shape) == 4 and (is_nchw(axes) or is_oihw(axes)):
        letter_for = dict(zip(as_nchw(axes), axes))
        return Binding("".join(letter_for[letter] for letter in "nchw"), "NCHW", ("4-D ND is read as NCHW",))
    if len(shape) == 2 and layout.matrix_axes:
        if (given.groups or 1) > 1:
            raise FmtError(f"2-D ND goes to {layout.name} without groups; name all four axes, or drop {flag('groups')}")
        names = layout.matrix_axes.upper()
        note = f"2-D ND is read as [{_listed(names)}], the transpose of a PyTorch Linear weight"
        return Binding(layout.matrix_axes, names, (note,))
    if not (are_positions(axes) or axes in ("mk", "k")):
        raise FmtError(f"{layout.name} needs named axes, which ND of rank {len(shape)} does not have; {_name(axes)}")
    if is_whole_tensor and len(shape) != len(axes):
        advice = "begin the formula with ... for leading axes" if len(shape) > len(axes) else "check the layout"
        raise FmtError(f"{layout.name} takes {len(axes)} axes, but shape {show(shape)} has rank {len(shape)}; {advice}")
    notes = {"mk": ("ND's last two axes are read as M, K",), "k": ("ND's last axis is read as K",)}
    return Binding(axes, axes.upper(), notes.get(axes, ()))


def _name(axes: str) -> str:
    word = axes.upper()
    words = f"{word} or {word[::-1]}" if len(word) == 2 else word
    return f"name the axes with a layout such as {words}, in place of ND or as {flag('origin')}"


def _present_axes(origin: Layout, shape: Shape, given: Parameters) -> tuple[str, tuple[str, ...]]:
    """The origin's letters that a shape has, and a note if they were assumed."""
    if len(shape) >= len(origin.logical_axes):
        return origin.name, ()
    if given.reshape_type is not None:
        return checked_reshape_type(origin, shape, given.reshape_type), ()
    defaults = () if origin.is_free_word else ("C", *DEFAULT_RESHAPE_TYPES.get(origin.name, ()))
    if len(shape) > len(defaults):
        raise FmtError(wrong_rank(origin, shape) + f"; say which axes are present with {flag('reshape_type')}")
    letters = defaults[len(shape) - 1]
    return letters, (f"rank {len(shape)} of {origin.name} is read with the default reshape type {letters}",)


def _check_rank(layout: Layout, shape: Shape) -> tuple[str, ...]:
    least, most = layout.ranks
    if not least <= len(shape) <= (most or len(shape)):
        wanted = f"{least} or {most}" if most else f"{least} or more"
        raise FmtError(f"{layout.name} needs rank {wanted}, but shape {show(shape)} has rank {len(shape)}")
    if len(shape) < len(layout.logical_axes):
        return (f"a 1-D tensor goes to {layout.name} as a column [n, 1]; give it the shape 1,n for a row",)
    return ()


def checked_reshape_type(origin: Layout, shape: Shape, reshape_type: str) -> str:
    if reshape_type != "".join(letter for letter in origin.name if letter in reshape_type):
        raise FmtError(f"reshape type '{reshape_type}' must be letters of {origin.name}, in that order")
    if len(reshape_type) != len(shape):
        raise FmtError(
            f"reshape type '{reshape_type}' names {len(reshape_type)} axes, "
            f"but shape {show(shape)} has rank {len(shape)}"
        )
    return reshape_type
