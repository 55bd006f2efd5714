"""From devices to the cells that a read sees."""

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.cells import Cells
from crossbar.nonidealities import active_in
from crossbar.programming.conductance_map import ConductanceMap, signed_sum
from crossbar.programming.spec import Spec
from crossbar.tiling import split_evenly
from devices.shapes.law import Floats

_ALL_PASSED = np.ones((1, 1, 1, 1))


def banks(devices: ConductanceMap, spec: Spec, dtype: torch.dtype) -> list[Cells]:
    """The groups of cells whose currents are converted together, as they are seen from the tiles' edges."""
    effective, passed = devices.conductance, _ALL_PASSED
    for each in active_in(spec):
        effective, passed = each.on_stored(effective, passed, spec)
    return banks_of(devices, effective, spec, dtype, passed)


def banks_of(
    devices: ConductanceMap, effective: Floats, spec: Spec, dtype: torch.dtype, passed: Floats = _ALL_PASSED
) -> list[Cells]:
    gain = devices.weight_gains(split_evenly(effective.shape[2], spec.hardware.rows))
    return cell_of(spec).banks(devices, signed_sum(effective) * gain, gain, passed, dtype)
