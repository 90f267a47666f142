"""Flows that take the legs of a conversion in turn. An intermediate is made a box at a time, as the next leg reads."""

from __future__ import annotations

from collections.abc import Callable

from fmtcli.engine.arrays import Array, rearrange
from fmtcli.engine.gathering import gathered, is_stored, positions_of
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import Flow, Intermediate
from fmtcli.engine.windows import Feed, feed, unmerged_feed
from fmtcli.index.mapping import Box, IndexMap, identity, unmerged_source
from fmtcli.index.sizes import Shape
from fmtcli.index.steps import Steps
from fmtcli.layouts.mappings import Leg, last_leg
from fmtcli.layouts.packing import Packing


def stored_flow(region: Region, source: Packing, steps: Steps, target: Packing) -> Flow:
    """A region's elements on their way to `target`."""
    if relayed := relayed_flow(
        lambda to, before: stored_flow(region, source, before, to), region.itemsize, source, steps, target
    ):
        return relayed
    mapping = last_leg(source, steps, target).mapping
    return Flow([_feed(region.refined(mapping.source_shape), mapping) if steps else feed(region, mapping)])


def relayed_flow(
    flow_to: Callable[[Packing, Steps], Flow], itemsize: int, source: Packing, steps: Steps, target: Packing
) -> Flow | None:
    """The flow by way of an intermediate, which `flow_to` makes, unless a single copy does better."""
    leg = last_leg(source, steps, target)
    if leg.start is None:
        return None
    region = _region_of(flow_to(leg.start, leg.before), itemsize)
    if leg.take and 0 not in leg.mapping.source_shape:
        region = gathered(region, leg.take.axis, positions_of(leg.take))
        if unmerged_source(leg.mapping) is not leg.mapping:  # windows may then need all of it, and have it made once
            region = Intermediate.of(Flow([Feed(region, identity(region.shape))]), itemsize)
    return Flow([_feed(region, leg.mapping)])


def _feed(region: Region, mapping: IndexMap) -> Feed:
    return (unmerged_feed if is_stored(region) else feed)(region, mapping)


def _region_of(flow: Flow, itemsize: int) -> Region:
    """Where the flow changes nothing but the shape, that is its source itself."""
    (region, mapping), *others = flow.feeds
    if flow.is_copy and not others and mapping.fills_target:
        if mapping.keeps_indices:
            return region
        is_in_order = mapping.run_start(Box.whole(region.shape), Box.whole(flow.shape)) == 0
        if is_in_order and is_stored(region) and (flat := region.flattened()):
            return flat.refined(flow.shape)
    return Intermediate.of(flow, itemsize)


def rearrange_by_legs(array: Array, route: tuple[Leg, ...], shape: Shape, threads: int) -> Array:
    """A new C-order array of `shape`. In memory, each intermediate is made whole."""
    *earlier, last = route
    if last.start:
        is_there = len(earlier) == 1 and earlier[0].mapping.keeps_indices
        start = last.start.shape
        array = array.reshape(start) if is_there else rearrange_by_legs(array, tuple(earlier), start, threads)
    if last.take:
        array = array.take(positions_of(last.take), last.take.axis)
    return rearrange(array, last.mapping, shape, threads)
