"""Which operator a dumped tensor belongs to, and which operator is the first to go wrong."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.formats.safetensors import read_json
from fmtcli.immutable import immutable
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.log import Log

# msprobe writes STEP/PROCESS/dump.json, and beside it a folder with a file for each tensor.
_ORDER, _TENSORS = "dump.json", "dump_tensor_data"
MSPROBE_NOTES = (_ORDER, "stack.json", "construct.json")
_UNRANKED_PROCESS = re.compile(r"proc\d+|rank")
_TENSOR_FILE = re.compile(r"[^/\0]+\.(pt|npy)")


@immutable()
class Operand:
    operator: str
    is_output: bool


def process_names(folder: str, inner: list[str]) -> dict[str, str]:
    """The subfolders that msprobe named after a process number, each with a name that is the same in every run."""
    numbered = [
        name
        for name in inner
        if _UNRANKED_PROCESS.fullmatch(name)
        and any(os.path.exists(os.path.join(folder, name, each)) for each in (_ORDER, _TENSORS))
    ]
    word = "proc" if any(re.fullmatch(r"rank\d+", name) for name in inner) else "rank"
    return {name: f"{word}{number}" for number, name in enumerate(numbered)}


def msprobe_operands(folder: str, log: Log) -> dict[str, Operand]:
    """The files of a folder of msprobe's tensors, in the order of execution. Any other folder has none."""
    parent, name = os.path.split(os.path.abspath(folder))
    if name != _TENSORS:
        return {}
    try:
        file = File.open(os.path.join(parent, _ORDER))
        operators = read_json(file, 0, file.size, _ORDER).get("data")
    except FmtError:
        operators = None
    found: dict[str, Operand] = {}
    for operator, entry in operators.items() if isinstance(operators, dict) else ():
        parts = entry if isinstance(entry, dict) else {}
        for part in sorted(parts, key=lambda part: part == "output"):
            for each in _data_names(parts[part]):
                found.setdefault(each, Operand(operator, part == "output"))
    if not found:
        log.note(f"the {_ORDER} beside {folder} is missing or damaged, so it cannot give the order of execution")
    return found


def _data_names(part: object) -> Iterator[str]:
    waiting = [part]
    while waiting:
        each = waiting.pop()
        if isinstance(each, list):
            waiting += reversed(each)
        elif isinstance(each, dict):
            if isinstance(name := each.get("data_name"), str) and _TENSOR_FILE.fullmatch(name):
                yield name
            waiting += reversed(each.values())


@immutable()
class Fault:
    """An operator whose output differs."""

    operator: str
    inputs_agree: bool  # all were compared, and are equal
    wrong_input: TensorDiff | None

    @property
    def heading(self) -> str:
        whose = "inputs agree and whose output does not" if self.inputs_agree else "output differs"
        return f"first operator whose {whose}"


def first_faults(tensors: Iterable[TensorDiff], operands: Mapping[str, Operand]) -> list[Fault]:
    """The first operator whose output differs and, if that is another, the first of them whose inputs agree.

    A weight is an input too, so a wrong weight shows in the first of these. `tensors` are in the order of execution.
    """
    found = {tensor.name: tensor for tensor in tensors}
    inputs: dict[str, list[TensorDiff | None]] = defaultdict(list)
    for name, operand in operands.items():
        if not operand.is_output:
            inputs[operand.operator].append(found.get(name))
    faults: list[Fault] = []
    for name, tensor in found.items():
        if tensor.equal or name not in operands or not operands[name].is_output or not tensor.was_compared:
            continue
        operator = operands[name].operator
        # A backward pass also reads what its forward pass saved, which is not dumped again.
        used = inputs[operator] + inputs[operator.replace(".backward", ".forward")]
        fault = Fault(operator, all(used), next((each for each in used if each is not None and not each), None))
        if fault.inputs_agree:
            return [*faults, fault]
        faults = faults or [fault]
    return faults
