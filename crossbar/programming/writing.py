"""From targets to a chip's devices: the conductances, each non-ideality in turn, and the cells that a read sees."""

from collections.abc import Iterable

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.cells import Cells
from crossbar.nonidealities import NonIdeality, active_in
from crossbar.programming.conductance_map import Block, ConductanceMap, Targets
from crossbar.programming.levels import conductances
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tile import split_evenly
from devices.shapes.law import Floats

_CELLS_A_BLOCK = 1 << 15


def blocks(size: tuple[int, ...], spec: Spec) -> list[slice]:
    """A large array is programmed some rows at a time, to bound the working memory."""
    rows, columns = size
    if rows * columns <= 4 * _CELLS_A_BLOCK:
        return [slice(0, rows)]
    if any(each.needs_whole_tiles for each in active_in(spec)):
        return split_evenly(rows, spec.hardware.rows)
    return split_evenly(rows, max(1, _CELLS_A_BLOCK // columns))


def placed(targets: Targets, spec: Spec, rows: slice = slice(0, None)) -> Block:
    """What programming aims at."""
    mean, std = (np.ascontiguousarray(each[rows], float) for each in (targets.mean, targets.std))
    target = conductances(mean, spec)
    block = Block(ConductanceMap(target, np.empty(0)), target, rows.start, len(targets.mean))
    return cell_of(spec).placed(block, std)


def written(block: Block, non_idealities: Iterable[NonIdeality], spec: Spec, seed: int) -> Block:
    """Each draws from the stream of its name, so that switching one off changes no other."""
    for each in non_idealities:
        block = each.on_devices(block, spec, derive(seed, each.name))
    return block


def at_the_edges(devices: ConductanceMap, spec: Spec) -> tuple[Floats, Floats]:
    """The conductances as they are seen from the tiles' edges, and the share of each device's noise that gets there."""
    effective, passed = devices.conductance, np.ones((1, 1, 1, 1))
    for each in active_in(spec):
        effective, passed = each.on_stored(effective, passed, spec)
    return effective, passed


def banks_of(devices: ConductanceMap, spec: Spec, dtype: torch.dtype) -> list[Cells]:
    return cell_of(spec).banks(devices, *at_the_edges(devices, spec), dtype)
