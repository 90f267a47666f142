"""Writes an HDF5 file. From another HDF5 file, everything is rebuilt link by link, so that nothing else changes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from h5py import h5d, h5g, h5o, h5p, h5s, h5t

from fmtcli import interrupts
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, counted
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, region_of
from fmtcli.files.formats.hdf5 import chunks
from fmtcli.files.formats.hdf5.arrangement import Arrangement, Entry, emptied_groups
from fmtcli.files.formats.hdf5.attributes import refit_attributes
from fmtcli.files.formats.hdf5.copying import (
    LABELS_ATTRIBUTE,
    SCALE_ATTRIBUTES,
    References,
    copy_dataset,
    copy_fill_value,
    has_fill_value,
)
from fmtcli.files.formats.hdf5.datasets import (
    DTYPE_ATTRIBUTE,
    RECORD_ATTRIBUTE,
    RENAMED_ATTRIBUTE,
    Hdf5Source,
    has_named_values,
    read,
    type_for,
)
from fmtcli.files.formats.hdf5.library import (
    DAMAGED,
    Id,
    attribute_names,
    copy_attribute,
    create_file,
    decode,
    encode,
    failures,
    has_odd_references,
    make_room,
    set_text,
)
from fmtcli.files.formats.hdf5.links import ROOT, Link
from fmtcli.files.formats.hdf5.neighbours import SAME_FILE, Relocation, virtual_sources
from fmtcli.limits import MAX_HDF5_PATH_BYTES
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor

_ODD_REFERENCES = "it holds references of a kind that fmtcli cannot copy to another file"


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    names = {tensor.name for tensor in tensors}
    old = original if isinstance(original, Hdf5Source) else None
    arrangement = Arrangement(old, tensors) if old else None
    if arrangement:
        yield from _cannot_rebuild(tensors, arrangement)
    for tensor in tensors:
        if not (old and (tensor.unreadable or tensor.dtype.kind == "other")) and not _has_type(tensor):
            yield Unfit(tensor, f"HDF5 has no {tensor.dtype.name}")
        if old and tensor.name in tensor.made_from:
            continue
        if cause := _name_fault(tensor, names) or (arrangement and arrangement.clash(tensor.name)):
            is_renamed = tensor.made_from and tensor.name not in tensor.made_from
            yield Unfit(tensor, cause, "give it another name in the rule" if is_renamed else None)


def _cannot_rebuild(tensors: list[Tensor], arrangement: Arrangement) -> Iterator[Unfit]:
    """What would make the copy of an HDF5 file wrong or incomplete."""
    old = arrangement.original
    before = {tensor.name: tensor.held for tensor in old.tensors}
    links = {decode(link.path): link for link in old.links}
    second_names = {first: name for name, first in old.other_names().items() if name in links}
    changed = {*before, *old.other_names()} - {
        name
        for tensor in tensors
        if tensor.made_from == (tensor.name,) and not _is_changed(before[tensor.name], tensor)
        for name in (tensor.name, *tensor.aliases)
    }
    for tensor in tensors:
        first = tensor.made_from[0]
        if links[first].kind != "object":
            if links[first].kind == "custom" or tensor.name != first:
                yield Unfit(tensor, f"{tensor.unreadable}")
        elif tensor.unreadable:
            dataset = h5o.open(old.handle, encode(first))
            sources = virtual_sources(dataset.get_create_plist())
            if has_odd_references(dataset.get_type()):
                yield Unfit(tensor, _ODD_REFERENCES)
            elif parts := [name for file, name in sources if file == SAME_FILE and name.lstrip("/") in changed]:
                yield Unfit(tensor, f"it is a virtual dataset over '{parts[0]}', which is changed or left out")
        elif old.keras_version and tensor.dtype != before[first].dtype and not _keras_loads(tensor, old.keras_version):
            kind = "a legacy .h5 file" if old.keras_version == 2 else "its weight files"
            yield Unfit(tensor, f"Keras cannot load {(tensor.holds or tensor).dtype.name} from {kind}")
        elif encode(first) not in arrangement.new_paths and (tied := second_names.keys() & tensor.made_from):
            cause = f"'{min(tied)}' is split or joined, so its second name '{second_names[min(tied)]}' would be lost"
            yield Unfit(tensor, cause, "first convert the file to .safetensors, which has a tensor for each name")


def _keras_loads(tensor: Tensor, keras_version: int) -> bool:
    return not tensor.needs_dtype_name or (keras_version == 3 and tensor.dtype.name == "bfloat16")


def _is_changed(before: Tensor, after: Tensor) -> bool:
    return after.axes_before is not None or after.dtype != before.dtype


def _name_fault(tensor: Tensor, names: set[str]) -> str | None:
    parts = tensor.name.split("/")
    if {"", "."} & set(parts) or "\0" in tensor.name or not tensor.has_unicode_name:
        return "HDF5 would change this name"
    if len(encode(tensor.name)) > MAX_HDF5_PATH_BYTES:
        return f"its name is past the limit of {MAX_HDF5_PATH_BYTES:,} bytes"
    if any("/".join(parts[:depth]) in names for depth in range(1, len(parts))):
        return "in HDF5 its name needs a group that has the name of another tensor"
    return None


def _has_type(tensor: Tensor) -> bool:
    with suppress(TypeError):
        return not tensor.dtype.is_sub_byte and bool(type_for(tensor.dtype))
    return False


def _link_creation(charset: int) -> Id:
    creation = h5p.create(h5p.LINK_CREATE)
    creation.set_char_encoding(charset)
    creation.set_create_intermediate_group(True)
    return creation


def _like_group(old: Id, creation: Id) -> Id:
    creation.set_obj_track_times(False)
    creation.set_link_creation_order(old.get_create_plist().get_link_creation_order())
    make_room(old, creation)
    return creation


class _Writer:
    """Creates datasets. Contiguous ones get their place at once, and are filled after the library has let go."""

    def __init__(self, file: File, handle: Id, fill: Fill) -> None:
        self.file, self.handle, self.fill = file, handle, fill
        self.regions: list[tuple[Tensor, Region]] = []
        self.log = Log()

    def create(
        self,
        tensor: Tensor,
        stored: Id,
        creation: Id,
        space: Id,
        charset: int = h5t.CSET_UTF8,
        big_endian: bool = False,
    ) -> Id:
        interrupts.check()
        is_chunked = creation.get_layout() == h5d.CHUNKED
        if not is_chunked:
            creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
            creation.set_fill_time(h5d.FILL_TIME_NEVER)
        dataset = h5d.create(self.handle, encode(tensor.name), stored, space, creation, _link_creation(charset))
        if is_chunked:
            spool = File.spool(tensor.nbytes, beside=self.file)
            self.fill([(tensor, region_of(spool, 0, tensor, big_endian=big_endian))])
            chunks.from_spool(dataset, region_of(spool, 0, tensor))
        elif tensor.nbytes:
            self.regions.append((tensor, region_of(self.file, dataset.get_offset(), tensor, big_endian=big_endian)))
        return dataset

    def add(self, tensor: Tensor) -> None:
        _set_own_attributes(
            self.create(tensor, type_for(tensor.dtype), chunks.new_creation(), h5s.create_simple(tensor.shape)), tensor
        )


def _set_own_attributes(dataset: Id, tensor: Tensor) -> None:
    if tensor.needs_dtype_name and tensor.dtype.kind != "other" and dataset.get_type().get_class() == h5t.OPAQUE:
        set_text(dataset, DTYPE_ATTRIBUTE, tensor.dtype.name)
    if tensor.needs_entry:
        set_text(dataset, RECORD_ATTRIBUTE, records.to_json(**records.entry(tensor)))


class _Rebuilder:
    """Copies a file's tree with some of its tensors replaced, renamed or left out."""

    def __init__(self, writer: _Writer, arrangement: Arrangement) -> None:
        original = arrangement.original
        self.writer, self.original, self.arrangement = writer, original, arrangement
        self.relocation = Relocation(original.name, writer.file.name)
        self.old, self.new = original.handle, writer.handle
        self.old_root, self.new_root = h5o.open(self.old, ROOT), h5o.open(self.new, ROOT)
        self.before = {encode(tensor.name): tensor.held for tensor in original.tensors}

    def run(self) -> None:
        entries = self.arrangement.entries
        for entry in entries:
            self._copy_link(entry)
        root = Entry(Link(ROOT, "object", h5o.get_info(self.old, ROOT).addr, h5t.CSET_ASCII), ROOT)
        objects = [root, *(entry for entry in entries if entry.link.kind == "object")]
        paths = {each.link.target: each.link.path for each in objects if each.link.target is not None}
        rearranged = {each.link.path for each in objects if each.tensor and each.tensor.axes_before is not None}
        references = References(self.old, self.new, paths, rearranged)
        # A reference needs its object to exist, and attaching a scale needs the scale's own attributes.
        for entry in objects:
            self._copy_attributes(entry, references)
        for entry in objects:
            self._copy_pointers(entry, references)
        if references.lost:
            self.writer.log.warn(
                f"{counted(references.lost, 'reference')} became null, because the data there was changed or left out"
            )

    def _copy_link(self, entry: Entry) -> None:
        interrupts.check()
        link, old_path, tensor = entry.link, entry.old_path, entry.tensor
        links, creation = self.new_root.links, _link_creation(link.charset)
        if link.kind == "hard":
            links.create_hard(link.path, self.new_root, link.target, creation)
        elif link.kind == "soft":
            links.create_soft(link.path, link.target, creation)
        elif link.kind == "external":
            file, path = link.target
            links.create_external(link.path, os.fsencode(self.relocation.path(os.fsdecode(file))), path, creation)
        elif isinstance(old := h5o.open(self.old, old_path), h5g.GroupID):
            h5g.create(self.new, link.path, creation, _like_group(old, h5p.create(h5p.GROUP_CREATE)))
        elif isinstance(old, h5t.TypeID):
            old.copy().commit(self.new, link.path, creation)
        elif tensor and self._is_rewritten(self.before[old_path], tensor):
            self._rewrite(old, self.before[old_path], tensor, link.charset)
        else:
            copy_dataset(old, self.new, link.path, creation, self.relocation)

    def _is_rewritten(self, before: Tensor, after: Tensor) -> bool:
        """The library copies what is unchanged, except contiguous data, which the engine copies faster."""
        return _is_changed(before, after) or before.name in self.original.offsets

    def _rewrite(self, old: Id, before: Tensor, tensor: Tensor, charset: int) -> None:
        if tensor.axes_before is None:
            tensor = replace(tensor, axes_before=tuple(range(old.rank)))
        keeps_type = tensor.dtype == before.dtype
        creation = chunks.new_creation()
        make_room(old, creation)
        if keeps_type and tensor.dtype.numpy_code:
            copy_fill_value(old, creation)
        if not keeps_type and has_fill_value(old):
            self.writer.log.warn("its fill value is left out, as it has the old type", about=tensor.name)
        if not keeps_type and has_named_values(old.get_type()):
            self.writer.log.warn("the names of the enumeration's values are lost", about=tensor.name)
        largest, lost = chunks.refit(old, creation, tensor)
        self.writer.log.note(*(f"it loses {what}" for what in lost), about=tensor.name)
        stored = old.get_type().copy() if keeps_type else type_for(tensor.dtype)
        big_endian = keeps_type and before.name in self.original.big_endian
        self.writer.create(tensor, stored, creation, h5s.create_simple(tensor.shape, largest), charset, big_endian)

    def _copy_attributes(self, entry: Entry, references: References) -> None:
        interrupts.check()
        link, path, tensor = entry.link, entry.old_path, entry.tensor
        old, new = h5o.open(self.old, path), h5o.open(self.new, link.path)
        skipped = list(SCALE_ATTRIBUTES) if isinstance(old, h5d.DatasetID) else []
        if tensor:
            skipped.append(RECORD_ATTRIBUTE)
            if _is_changed(self.before[path], tensor):
                parts = [h5o.open(self.old, encode(name)) for name in tensor.made_from]
                skipped += refit_attributes(parts, new, self.before[path], tensor, self.writer.log)
            if is_renamed := encode(tensor.name) != path:
                skipped.append(RENAMED_ATTRIBUTE)
            if is_renamed and tensor.first_name is not None and link.path in self.arrangement.with_several_names:
                set_text(new, RENAMED_ATTRIBUTE, tensor.name)
            if is_renamed and self.original.keras_version == 2:
                warning = "the attribute weight_names still lists the old name, so Keras cannot load the file"
                self.writer.log.warn(warning, about=tensor.name)
            if tensor.axes_before is not None:
                skipped.append(LABELS_ATTRIBUTE)
            if self.before[path].needs_dtype_name and tensor.dtype != self.before[path].dtype:
                skipped.append(DTYPE_ATTRIBUTE)
        for name in attribute_names(old):
            if name not in skipped and not copy_attribute(old, new, name, references.remap):
                self.writer.log.warn(f"'{decode(path)}' loses the attribute '{decode(name)}': {_ODD_REFERENCES}")
        if comment := self.old_root.get_comment(path):
            self.new_root.set_comment(link.path, comment)
        if tensor:
            _set_own_attributes(new, tensor)

    def _copy_pointers(self, entry: Entry, references: References) -> None:
        if tensor := entry.tensor:
            old, new = h5o.open(self.old, entry.old_path), h5o.open(self.new, entry.link.path)
            references.rewrite(old, new)
            if not references.attach_scales(old, new, tensor.axes_before):
                self.writer.log.warn(
                    f"tensor '{tensor.name}' loses the scale or label of an axis that the conversion changes"
                )


def _reopen(file: File) -> None:
    """The library can write an object that it then fails to read, and only a fresh opening shows that."""
    try:
        read(file).close()
    except FmtError as error:
        cause = str(error).replace(f"{DAMAGED}: ", "")
        raise FmtError(
            f"cannot write {file.name}: the HDF5 library cannot read back its own copy ({cause}); "
            "rewrite the input with h5repack, or choose another container"
        ) from None


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    old = original if isinstance(original, Hdf5Source) else None
    with failures(f"cannot write {file.name}" + (f" from {original.name}" if old else "")):
        creation = h5p.create(h5p.FILE_CREATE)
        creation.set_obj_track_times(False)
        if old:
            _like_group(h5o.open(old.handle, ROOT), creation)
            creation.set_userblock(len(old.user_block))
        writer = _Writer(file, create_file(file, creation), fill)
        try:
            if old:
                arrangement = Arrangement(old, tensors)
                _Rebuilder(writer, arrangement).run()
                writer.log.note(*emptied_groups(arrangement))
            else:
                for tensor in tensors:
                    writer.add(tensor)
        except BaseException:
            with suppress(Exception):  # after a failed write, closing fails too
                writer.handle.close()
            raise
        writer.handle.close()
    file.reserve(file.size)
    file.write(old.user_block if old else b"", 0)
    _reopen(file)
    fill(writer.regions)
    return Written(log=writer.log)
