"""Chooses the words in which each tensor of 4-bit or 2-bit elements is written."""

from dataclasses import replace

from fmtcli.dtypes import UINT8, DType
from fmtcli.files.container import Container, Source
from fmtcli.jobs.convert.plan import Item
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor


def with_holders(
    items: tuple[Item, ...], source: Source, container: Container, no_record: bool, log: Log
) -> tuple[Item, ...]:
    is_same_kind = container.writer is source.container.writer
    narrow_already = {tensor.name for tensor in source.tensors if tensor.dtype.is_narrow}

    def held(item: Item) -> Item:
        before, output = item.inputs[0].tensor, item.output
        if not (before.dtype.is_narrow or output.dtype.is_narrow):
            return item
        if item.conversion or not (is_same_kind and before.name in narrow_already):  # else it is copied as it lies
            output = replace(output, holder=_holder(item, container, log))
        return item._replace(output=replace(output, axes_before=_held_axes(before, output), is_bare=no_record))

    return tuple(map(held, items))


def _holder(item: Item, container: Container, log: Log) -> DType | None:
    dtype, shape = item.output.dtype, item.output.shape
    if not dtype.is_narrow:
        return None
    if item.conversion and item.conversion.asked_holder:
        return item.conversion.asked_holder
    holder = item.inputs[0].tensor.holder or UINT8
    if dtype != container.own_narrow_type:
        return holder
    if shape and shape[-1] * dtype.bits % 8 == 0:
        return None
    cause = f"the {dtype.name} type of {container.name} has no room for a row that ends inside a byte"
    log.note(f"it is held in {holder.name}, as {cause}", about=item.output.name)
    return holder


def _held_axes(before: Tensor, after: Tensor) -> tuple[int | None, ...] | None:
    """`axes_before` for the words. The last axis is another one, unless both sides pack it alike."""
    is_packed_alike = (before.dtype.bits, before.holder) == (after.dtype.bits, after.holder)
    if after.axes_before is None and is_packed_alike:
        return None
    old_last, new_last = len(before.shape) - 1, len(after.shape) - 1
    axes = range(len(after.shape)) if after.axes_before is None else after.axes_before

    def is_kept(new: int, old: int | None) -> bool:
        was_packed, is_packed = before.dtype.is_narrow and old == old_last, after.dtype.is_narrow and new == new_last
        return was_packed == is_packed and (is_packed_alike or not is_packed)

    return tuple(old if is_kept(new, old) else None for new, old in enumerate(axes))
