"""`@immutable`, the one way to define a record: a dataclass that is never changed, which mypy enforces.

`@dataclass(frozen=True)` compiles six methods for each class, which makes `fmtcli shape` a third slower. So these
classes share all but `__init__`. The results of the public functions are frozen, since they leave the sight of mypy.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from dataclasses import replace as replace

    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):  # it only tells type checkers, and Python 3.10 lacks it
        return lambda function: function

    def replace(record, /, **changes):
        """As that of `dataclasses` but five times as fast, for work on each tensor. It calls no `__init__`."""
        changed, values = object.__new__(type(record)), record.__dict__ | changes
        for name in _cached_names(type(record)):
            values.pop(name, None)
        object.__setattr__(changed, "__dict__", values)
        return changed


@cache
def _cached_names(cls: type) -> list[str]:
    return [name for base in cls.__mro__ for name, member in vars(base).items() if isinstance(member, cached_property)]


_Class = TypeVar("_Class", bound=type)


def _repr(self: Any) -> str:
    return f"{type(self).__name__}({', '.join(f'{each.name}={getattr(self, each.name)!r}' for each in fields(self))})"


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(*, eq: bool = True, kw_only: bool = False) -> Callable[[_Class], _Class]:
    """With `eq=False`, instances compare by identity."""

    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # else `dataclass` would work out a signature for it
        dataclass(repr=False, eq=False, kw_only=kw_only)(cls)
        cls.__repr__ = _repr
        if eq:
            compared = attrgetter(*[each.name for each in fields(cls) if each.compare] or ["__class__"])
            cls.__eq__ = lambda a, b: a is b or (type(a) is type(b) and compared(a) == compared(b))
            cls.__hash__ = lambda self: hash(compared(self))
        return cls

    return define
