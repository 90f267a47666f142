"""What is refused, or warned of, once the tensors have been chosen and planned."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fmtcli.errors import FmtError, counted, some_of
from fmtcli.files.container import Container, Source, Unfit
from fmtcli.folding import fold_names
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Rule
from fmtcli.jobs.convert.stage import Planned, Stage
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast, Depthwise
from fmtcli.tensors.tensor import Role, Tensor
from fmtcli.text import flag

_ROLES = {
    None: "no depthwise kernel",
    Role.DEPTHWISE: 'a Keras depthwise kernel [H,W,C,M], which needs depthwise = "keras"',
    Role.TRANSPOSED: "a Keras transposed-convolution kernel, whose last two axes are N,C and not C,N",
    Role.OPTIMIZER: "an optimizer slot, not a weight",
}


def of_choices(stage: Stage) -> None:
    request = stage.request
    if request.strict and stage.rules and (matrices := [each.name for each in stage.untaken if len(each.shape) >= 2]):
        raise FmtError(
            f"{stage.source.name}: {flag('strict')}: no rule takes {some_of(fold_names(matrices))}; "
            "add a rule, with skip = true to copy it"
        )
    taken: dict[Rule | None, list[Tensor]] = defaultdict(list)
    for choice in stage.choices:
        if choice.is_taken:
            taken[choice.rule].append(choice.described.listed)
    for rule, tensors in taken.items():
        stage.log.warn(*_role_warnings(tensors, (rule and rule.options) or request.options, is_aimed=rule is not None))


def _role_warnings(taken: list[Tensor], options: Options, is_aimed: bool) -> Iterator[str]:
    """Rank does not identify a layout. A rule has dealt with a special kernel if it takes only that kind."""
    is_depthwise = options.transform(Depthwise) is not None
    is_rearranged = any(not isinstance(move, Depthwise) for move in options.moves)
    if not (options.dst or is_rearranged):
        return
    if options.src and options.src.layout.name == "GPTQ":
        zero_points = [tensor.name for tensor in taken if tensor.name.endswith("qzeros") and not tensor.record]
        if zero_points:
            cause = "GPTQ's zero points are not in the layout of its weights, so the result is wrong"
            yield f"{some_of(zero_points, 3)}: {cause}; leave them out with {flag('exclude', '*qzeros')}"
    roles: dict[Role | None, list[str]] = {}
    for tensor in taken:
        roles.setdefault(None if tensor.record else tensor.role, []).append(tensor.name)
    reads_as_usual = not is_rearranged and options.src is not None and options.src.layout.name.endswith("HWCN")
    for role, names in roles.items():
        if role is None:
            is_mistaken = is_depthwise and Role.DEPTHWISE in roles
        elif role == Role.DEPTHWISE and (is_depthwise or reads_as_usual):
            is_mistaken = not is_depthwise
        else:
            is_mistaken = not (is_aimed and len(roles) == 1)
        if is_mistaken:
            yield f"{some_of(names, 3)}: this is {_ROLES[role]}; give it a rule of its own, or {flag('exclude')} it"


def of_items(items: Sequence[Planned], container: Container, request: Request, source: Source) -> None:
    source.log.warn(*_cast_warnings(items, request.options.transform(Cast), request.cast_all))
    _refuse_what_cannot_be_held([item.tensor.held for item in items], container, source)
    _tell_of_losses(container, source)


def _cast_warnings(items: Sequence[Planned], cast: Cast | None, cast_all: Cast | None) -> Iterator[str]:
    if cast_all:
        if nameless := [item.tensor.name for item in items if item.tensor.dtype.kind == "opaque"]:
            advice = f"so {flag('cast_all')} leaves it; give {flag('dtype')}"
            yield f"{some_of(nameless, 3)}: its type has no name, {advice}"
        elif not any(item.tensor.dtype == cast_all.dtype for item in items):
            yield f"{flag('cast_all')} is ignored: there is no float tensor without a cast of its own"
    elif cast and cast.dtype.kind == "float":
        types = [(item.tensor, item.sources[0].dtype) for item in items]
        old = {before for after, before in types if before != after.dtype and before.kind == "float"}
        if left := [after for after, before in types if before == after.dtype and before in old - {cast.dtype}]:
            yield (
                f"{flag('cast')} leaves {counted(len(left), 'tensor')} in {left[0].dtype.name} "
                f"({some_of([tensor.name for tensor in left], 3)}); {flag('cast_all')} casts every float tensor"
            )


def _refuse_what_cannot_be_held(tensors: list[Tensor], container: Container, source: Source) -> None:
    unfit = []
    if not (container.copies_unread_data and container == source.container):
        unfit = [Unfit(tensor, tensor.unreadable) for tensor in tensors if tensor.unreadable]
    unfit += container.writing.cannot_hold(tensors, source)
    if not unfit:
        return
    first, (name, *names) = unfit[0], dict.fromkeys(each.tensor.name for each in unfit)
    others = f" (nor {some_of(names)})" if names else ""
    ways = [] if first.tensor.unreadable else [first.advice or "choose another container"]
    if len(tensors) > 1:
        ways.append(f"leave it out with {flag('drop')}")
    fix = f"; {', or '.join(ways)}" if ways else ""
    raise FmtError(f"{source.name}: cannot write tensor '{name}'{others} as {container.name}: {first.cause}{fix}")


def _tell_of_losses(container: Container, source: Source) -> None:
    lost = list(source.lost)
    if container.writer is not source.container.writer:
        lost += source.extras
    if not container.is_folder:
        lost += source.folder_extras
    is_extract = len(source.tensors) > 1 and container.holds_one_tensor  # which leaves the rest anyway
    tell = source.log.note if is_extract else source.log.warn
    tell(*(f"the output does not keep {what}" for what in lost))
