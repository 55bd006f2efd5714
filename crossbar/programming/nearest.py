"""The nearest-level mapping."""

import numpy as np

from crossbar.cell_kinds import cell_of
from crossbar.cell_kinds.tunable import choose_ceiling
from crossbar.programming.conductance_map import Targets
from crossbar.programming.drawn_weights import ROOM
from crossbar.programming.levels import largest_of
from crossbar.programming.spec import Spec
from devices.shapes.law import Floats


def nearest_targets(mean: Floats, std: Floats, spec: Spec) -> Targets:
    """Of (rows, columns). The largest mean takes the whole range, unless the cell needs room for its noise."""
    if spec.hardware.copies:
        return Targets(mean, std, largest_of(np.abs(mean) + ROOM * std, spec), np.zeros(mean.shape[1]))
    ceiling = choose_ceiling(std, spec)
    return Targets(mean, std, cell_of(spec).largest(mean, std, ceiling), ceiling)
