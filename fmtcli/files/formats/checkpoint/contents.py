"""Sorts the files of a model's folder: the weights that a loader takes, other copies of them, and what goes along."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files.foreign import WEIGHT_EXTENSIONS
from fmtcli.files.paths import INDEX_ENDING, INDEX_SUFFIX, PART_LISTS, is_index, is_inside, open_inside
from fmtcli.limits import MAX_HEADER_BYTES, MAX_TENSORS
from fmtcli.text import flag

CONFIG = "config.json"
WEIGHTS_KEY = "transformers_weights"  # by which a config names its weights

# In the order in which transformers looks for them, and then diffusers.
_LOADED_NAMES = (
    *("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"),
    *("diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors"),
    *("diffusion_pytorch_model.bin.index.json", "diffusion_pytorch_model.bin"),
)
# Where none of those is there: stems and extensions, in order of preference.
_OTHER_NAMES = ((".*", r"\.safetensors"), (r".*model(\.[\w-]+)?", r"\.bin"), (".*", r"\.pth?"))

_COPY_FOLDER = re.compile(r"original|onnx|openvino|coreml|metal|checkpoint-.*|\..*", re.DOTALL)
_COPY_STEM = re.compile(r"(.*pytorch_|openvino_|tf_|flax_)?model|openvino_model_.*|consolidated|weights|.*-\d+-of-\d+")
_TRAINER_STEM = re.compile(r"training_args|optimizer|scheduler|scaler|rng_state(_\d+)?|random_states_\d+")
_TENSOR_EXTENSIONS = (".safetensors", ".pt", ".pth", ".bin", ".npz")  # any other is that of a whole exported model
_TENSORFLOW_DATA = re.compile(r"(.*)\.data-\d{5}-of-\d{5}")
# msModelSlim's description of a quantised model points to further files in one subfolder.
DESCRIPTION, _OPTIONAL = re.compile(r"quant_model_description.*\.json"), "optional"
_UNPLACED = f"in a subfolder, fmtcli reads only the safetensors or PyTorch parts that {' or '.join(PART_LISTS)} names"


@dataclass
class Contents:
    """Each path is relative to `folder`, and that of a subfolder ends in a slash."""

    folder: str
    mains: list[str] = field(default_factory=list)  # of each part: its index, or its only file of weights
    companions: list[str] = field(default_factory=list)  # to be copied, such as configs and tokenizers
    other_copies: list[str] = field(default_factory=list)
    extra_tensors: list[str] = field(default_factory=list)  # companions that hold tensors, such as an adapter
    unplaced: dict[str, str] = field(default_factory=dict)  # weights of no known part, each with the cause
    links_out: list[str] = field(default_factory=list)  # would be companions, but lead to a file elsewhere

    def forget(self, shards: set[str]) -> None:
        """An index may give its shards any names."""
        for paths in (self.companions, self.other_copies, self.extra_tensors):
            paths[:] = [path for path in paths if path not in shards]


def _is_weights(name: str) -> bool:
    return name.lower().endswith(WEIGHT_EXTENSIONS) or is_index(name)


def _stem(name: str) -> str:
    return name.partition(".")[0]


def _tensorflow_files(names: list[str]) -> set[str]:
    prefixes = [match[1] for name in names if (match := _TENSORFLOW_DATA.fullmatch(name))]
    own = {"saved_model.pb", "fingerprint.pb", "keras_metadata.pb", *(["checkpoint"] if prefixes else [])}
    own |= {prefix + ending for prefix in prefixes for ending in (".index", ".meta")}
    return {name for name in names if name in own or _TENSORFLOW_DATA.fullmatch(name)}


def _only_weights(names: list[str]) -> str | None:
    """An index, or else the only file of weights. Loaders too prefer safetensors, no variant and no adapter."""
    candidates = [name for name in names if not _TRAINER_STEM.fullmatch(_stem(name))]
    for group in ([name for name in candidates if _stem(name) != "adapter_model"], candidates, names):
        for stem, extension in _OTHER_NAMES:
            files = [name for name in group if re.fullmatch(stem + extension, name)]
            indexes = [name for name in group if re.fullmatch(rf".*{extension}{INDEX_ENDING}", name)]
            ordinary = [name for name in indexes if name.endswith(".index.json")]
            # Beside a variant's shards there may be the ordinary weights in one file.
            unsharded = [name for name in files if any(index.startswith(f"{name}.index.") for index in indexes)]
            choices = ordinary or [*unsharded, *indexes] or files
            if len(choices) == 1:
                return choices[0]
            if choices:
                raise FmtError(
                    f"the folder holds {some_of(choices)} and no single index; name one of them, "
                    f"or convert each file with {flag('out_dir')}"
                )
    return None


def _text(folder: str, path: str) -> bytes:
    if not (os.path.isfile(os.path.join(folder, path)) and is_inside(folder, path)):
        return b""
    file = open_inside(folder, path)
    return file.read(0, min(file.size, MAX_HEADER_BYTES))


def _json(folder: str, path: str) -> Any:
    text = _text(folder, path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


class _Sorter:
    def __init__(self, folder: str) -> None:
        self.folder, self.found, self.count = folder, Contents(folder), 0
        modules, pipeline = (_json(folder, name) for name in PART_LISTS)
        modules = modules if isinstance(modules, list) else []
        paths = [module.get("path") for module in modules if isinstance(module, dict)]
        self.is_pipeline = isinstance(pipeline, dict)
        if self.is_pipeline:
            paths += [key for key, value in pipeline.items() if isinstance(value, list)]
        self.named = {os.path.normpath(path) + "/" for path in paths if path and isinstance(path, str)}

    def _walk(self, top: str, goes_down: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
        """Each folder with its files and subfolders. It passes no link, no other copy and nothing hidden."""
        waiting = [top]
        while waiting:
            prefix, files, subfolders = waiting.pop(), [], []
            with system_errors(f"list {prefix or 'the folder'}"), os.scandir(os.path.join(self.folder, prefix)) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
            self.count += len(entries)
            if self.count > MAX_TENSORS:
                raise FmtError(f"it holds more than the limit of {MAX_TENSORS:,} files")
            for entry in entries:
                path = f"{prefix}{entry.name}/"
                if not os.path.isdir(entry):
                    files += [] if entry.name.startswith(".") else [entry.name]
                elif _COPY_FOLDER.fullmatch(entry.name) and path not in self.named:
                    self.found.other_copies.append(path)
                elif entry.is_symlink():
                    self.found.unplaced[path] = "it is a link to a folder; to keep it, copy the model with `cp -rL`"
                else:
                    subfolders.append(path)
            yield prefix, files, subfolders
            waiting += reversed(subfolders) if goes_down else []

    def sort(self, index: str | None) -> Contents:
        ((_, files, subfolders),) = self._walk("", goes_down=False)
        # Beside the parts of a diffusers pipeline lie only single-file releases of the whole.
        self._sort_part("", files, index or (None if self.is_pipeline else self._main("", files)))
        for subfolder in subfolders:
            self._sort_subfolder(subfolder)
        if not self.found.mains:
            raise FmtError(
                f"the folder holds no *{INDEX_SUFFIX}, no .safetensors file and no PyTorch weights; "
                f"name a file, or convert each file with {flag('out_dir')}"
            )
        return self.found

    def _main(self, prefix: str, files: list[str]) -> str | None:
        config = _json(self.folder, prefix + CONFIG)
        if isinstance(config, dict) and (named := config.get(WEIGHTS_KEY)):
            if named not in files:
                raise FmtError(
                    f"{prefix}{CONFIG} gives {WEIGHTS_KEY} as {str(named)[:200]!r}, which is not a file beside it; "
                    "download or copy the whole model"
                )
            return str(named)
        return next((name for name in _LOADED_NAMES if name in files), None) or _only_weights(files)

    def _sort_part(self, prefix: str, files: list[str], main: str | None) -> None:
        tensorflow = _tensorflow_files(files)
        self.found.mains += [prefix + main] if main else []
        for name in files:
            if name == main:
                continue
            if (name not in tensorflow and not _is_weights(name)) or (main and self._is_extra(prefix + name, main)):
                self._add_companion(prefix + name)
            else:  # a loader might pick up a copy that is not converted
                self.found.other_copies.append(prefix + name)

    def _is_extra(self, path: str, main: str) -> bool:
        """Whether it holds other tensors than the main weights do, as a further head or an adapter does."""
        stem, whole = _stem(os.path.basename(path)), os.path.join(self.folder, path)
        is_copy = stem == _stem(main) or _COPY_STEM.fullmatch(stem) or _TRAINER_STEM.fullmatch(stem)
        has_data = os.path.isfile(whole) and os.path.getsize(whole) > 0
        return has_data and not is_copy and path.lower().endswith(_TENSOR_EXTENSIONS)

    def _add_companion(self, path: str) -> None:
        if not os.path.isfile(os.path.join(self.folder, path)):  # a pipe or a dangling link holds nothing to keep
            return
        (self.found.companions if is_inside(self.folder, path) else self.found.links_out).append(path)
        if _is_weights(path) or path.lower().endswith(".npy"):
            self.found.extra_tensors.append(path)

    def _sort_subfolder(self, top: str) -> None:
        weights: list[str] = []
        others: list[str] = []
        has_tensorflow = False
        for prefix, files, _ in self._walk(top):
            is_named = any(prefix.startswith(named) for named in self.named)
            if is_named and (main := self._main(prefix, files)):
                self._sort_part(prefix, files, main)
                continue
            tensorflow = _tensorflow_files(files)
            has_tensorflow |= bool(tensorflow)
            for name in files:
                if self._is_described(prefix + name):
                    self._add_companion(prefix + name)
                elif name not in tensorflow:
                    (weights if _is_weights(name) else others).append(prefix + name)
        self.found.unplaced |= dict.fromkeys(weights, _UNPLACED)
        if has_tensorflow and not weights:
            self.found.other_copies.append(top)
        for path in () if weights or has_tensorflow else others:
            self._add_companion(path)

    def _is_described(self, path: str) -> bool:
        if os.path.dirname(path) != _OPTIONAL:
            return False
        texts = (_text(self.folder, name) for name in self.found.companions if DESCRIPTION.fullmatch(name))
        return any(os.fsencode(path) + b'"' in text.replace(b"\\/", b"/") for text in texts)  # JSON may escape a slash


def contents_of(folder: str, index: str | None) -> Contents:
    """`index` is the one that the user has named, if any."""
    return _Sorter(folder).sort(index)


def names_in_other_shards(shard: str) -> list[str]:
    """For one file of a checkpoint that is opened alone. An index has a usual name, so no folder is listed."""
    folder, name = os.path.split(shard)
    own = re.sub(r"-\d+-of-\d+", "", name) + ".index.json"
    for index in dict.fromkeys([own, *filter(is_index, _LOADED_NAMES)]):
        fields = _json(folder or os.curdir, index)
        shard_of = fields.get("weight_map") if isinstance(fields, dict) else None
        if isinstance(shard_of, dict) and name in shard_of.values():
            return [tensor for tensor, other in shard_of.items() if other != name]
    return []
