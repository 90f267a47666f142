"""Frozen dataclasses that are quick to define.

`@dataclass(frozen=True)` compiles six methods for each class, which made a quarter of the start-up of `fmtcli shape`.
Classes that every command loads share the methods of `Frozen` instead. `dataclasses.replace` and `fields` take them.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # it only tells type checkers, and Python 3.10 lacks it

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """As a frozen dataclass, but a `default_factory` is called only once, and there is no `__post_init__`."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _fields: ClassVar[dict[str, Field[Any]]]
    _defaults: ClassVar[dict[str, object]]
    _compared: ClassVar[Callable[[object], object]]

    def __init_subclass__(cls, eq: bool = True, kw_only: bool = False) -> None:
        """With `eq=False`, instances compare by identity."""
        cls.__doc__ = cls.__doc__ or cls.__name__  # else `dataclass` would work out a signature for it
        dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(cls)
        cls._fields = {each.name: each for each in fields(cls)}
        cls._defaults = {each.name: each.default for each in fields(cls) if each.default is not MISSING}
        cls._defaults |= {each.name: each.default_factory() for each in fields(cls) if callable(each.default_factory)}
        cls._compared = attrgetter(*(each.name for each in fields(cls) if each.compare))
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]

    def __init__(self, *in_order: object, **named: object) -> None:
        given = dict(zip(self._fields, in_order), **named) if in_order else named
        values = self._defaults | given
        if values.keys() != self._fields.keys() or len(given) != len(in_order) + len(named):
            raise TypeError(f"{type(self).__name__} takes one value for each of {', '.join(self._fields)}")
        object.__setattr__(self, "__dict__", values)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field '{name}'")

    def __eq__(self, other: object) -> bool:
        compared = type(self)._compared
        return self is other or (type(self) is type(other) and compared(self) == compared(other))

    def __hash__(self) -> int:
        return hash(type(self)._compared(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"
