"""The two kinds of cell. Nothing outside this package asks which one it has."""

from crossbar.cell_kinds.cell import Cell
from crossbar.cell_kinds.intrinsic import IntrinsicCell
from crossbar.cell_kinds.tunable import TunableCell
from crossbar.programming.spec import Spec


def cell_of(spec: Spec) -> Cell:
    return IntrinsicCell(spec, spec.device_std) if spec.device_std else TunableCell(spec)
