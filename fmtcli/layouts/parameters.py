"""The numbers that complete a layout."""

from typing import Any

from fmtcli.errors import FmtError, suggestion
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_SIZE, MAX_TILE
from fmtcli.text import flag, whole_number

TILE_PARAMETERS = ("c0", "m0")  # these describe one packing
TENSOR_PARAMETERS = ("groups", "input_size", "hidden_size", "state_size", "reshape_type")  # these, the tensor itself
PARAMETERS = TILE_PARAMETERS + TENSOR_PARAMETERS


@immutable()
class Parameters:
    """None stands for "not given"."""

    c0: int | None = None
    m0: int | None = None
    groups: int | None = None
    input_size: int | None = None
    hidden_size: int | None = None
    state_size: int | None = None
    reshape_type: str | None = None

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Parameters":
        parsed: dict[str, Any] = {}
        for name, value in values.items():
            if name not in PARAMETERS:
                raise FmtError(f"unknown layout parameter '{name}'{suggestion(name, PARAMETERS)}")
            if value is None:
                continue
            if name == "reshape_type":
                parsed[name] = str(value).strip().upper()
            else:
                parsed[name] = whole_number(name, value, most=MAX_TILE if name in TILE_PARAMETERS else MAX_SIZE)
        return cls(**parsed)

    def given(self) -> dict[str, Any]:
        return {name: value for name in PARAMETERS if (value := getattr(self, name)) is not None}

    def only(self, *names: str) -> "Parameters":
        return Parameters(**{name: getattr(self, name) for name in names})

    def without(self, *names: str) -> "Parameters":
        return self.only(*(name for name in PARAMETERS if name not in names))

    def over(self, fallback: "Parameters") -> "Parameters":
        """These, with the gaps filled from `fallback`."""
        return Parameters(**fallback.given() | self.given())

    def joined(self, options: "Parameters", whose: str, advice: str = "give only one of them") -> "Parameters":
        """These and the user's options together, which must agree."""
        for name, value in options.given().items():
            if getattr(self, name) not in (None, value):
                raise FmtError(
                    f"{flag(name, value)} contradicts {whose}, which has {name}={getattr(self, name)}; {advice}"
                )
        return self.over(options)
