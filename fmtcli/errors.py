"""The error that users catch, and the helpers that word it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy


class FmtError(ValueError):
    """fmtcli refused its input or could not finish. The message names the cause and the fix."""


class VerificationError(FmtError):
    """A written result did not read back as it should, so it was not published."""


class about:
    """Say which file, tensor or rule an error is about. It is a class, as a generator is slow for each tensor."""

    def __init__(self, subject: str) -> None:
        self.subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FmtError):
            said = copy(error)
            said.args = (f"{self.subject}: {error}",)
            raise said from None


@contextmanager
def system_errors(action: str) -> Iterator[None]:
    """Turn a refusal by the operating system into "cannot ACTION: reason"."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has gone, which the command line ends on quietly
    except OSError as error:
        raise FmtError(f"cannot {action}: {error.strerror or error}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """ " (did you mean X?)" for the known word nearest to a misspelt one, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(word[:200], list(known), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Quote the first few names.

    >>> some_of(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
