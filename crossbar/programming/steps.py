"""From a mapping's targets to a chip's devices: the conductances, then each non-ideality in turn."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from crossbar.cell_kinds import cell_of
from crossbar.nonidealities import NonIdeality, active_in
from crossbar.programming import levels
from crossbar.programming.conductance_map import Block, ConductanceMap, Targets, signed_sum
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tiling import split_evenly
from devices.shapes.law import Floats

_CELLS_A_BLOCK = 1 << 15


class Extent(NamedTuple):
    """Rows that are programmed together, and the rows of tiles that they lie in."""

    rows: slice
    tiles: slice


def blocks(rows: int, columns: int, spec: Spec) -> list[Extent]:
    """A large array is programmed in parts, to bound the working memory."""
    tiles = split_evenly(rows, spec.hardware.rows)
    if rows * columns <= 4 * _CELLS_A_BLOCK:
        return [Extent(slice(0, rows), slice(0, len(tiles)))]
    most = None if any(each.needs_whole_tiles for each in active_in(spec)) else max(1, _CELLS_A_BLOCK // columns)
    return [
        Extent(slice(tile.start + part.start, tile.start + part.stop), slice(k, k + 1))
        for k, tile in enumerate(tiles)
        for part in split_evenly(tile.stop - tile.start, most)
    ]


def program(targets: Targets, spec: Spec, seed: int) -> Iterator[Block]:
    """Each of the `blocks`."""
    for rows, _ in blocks(len(targets.mean), targets.mean.shape[1], spec):
        yield _programmed(targets, rows, active_in(spec), spec, seed)


def written(targets: Targets, rows: slice, spec: Spec, seed: int) -> Floats:
    """The means that reading those rows back gives, just after `program` has written them."""
    at_writing = [each for each in active_in(spec) if each.shows_on_writing]
    devices = _programmed(targets, rows, at_writing, spec, seed).devices
    return (signed_sum(devices.conductance) * devices.gain[:, None]).sum(0) - devices.offset


def placed(targets: Targets, rows: slice, spec: Spec) -> Block:
    """What programming aims at."""
    mean, std = (np.ascontiguousarray(each[rows], float) for each in (targets.mean, targets.std))
    target = levels.conductances(mean, targets.largest, spec)
    gain, offset = levels.gains(targets.largest, spec)
    trim = np.ones((spec.slices, len(split_evenly(len(mean), spec.hardware.rows)), mean.shape[1]))
    block = Block(ConductanceMap(target, gain, offset, trim), target, rows.start, len(targets.mean))
    return cell_of(spec).placed(block, std, targets.ceiling)


def _programmed(targets: Targets, rows: slice, non_idealities: Iterable[NonIdeality], spec: Spec, seed: int) -> Block:
    """Each draws from the stream of its name, so that switching one off changes no other."""
    block = placed(targets, rows, spec)
    for each in non_idealities:
        block = each.on_devices(block, spec, derive(seed, each.name))
    return block
