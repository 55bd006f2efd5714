"""The auto engine: the cheapest one whose outputs cannot be told from the exact engine's.

A sum of terms a = std x input has the effective fan-in (sum a^2)^2 / sum a^4. Where that is large enough for the
shape, one Gaussian stands for the sum. This is checked for every output of every read, so no calibration is trusted.
"""

from functools import lru_cache

import numpy as np
import torch

from crossbar.cells import Cells
from crossbar.engines.engine import Engine, EngineUse
from crossbar.engines.exact import ExactEngine
from crossbar.engines.gaussian import GaussianEngine
from crossbar.engines.sums import Variances, add_dominant, add_noise, split_dominant
from crossbar.matrix_product import product
from crossbar.programming.spec import Spec
from crossbar.tile import split_evenly
from devices import Shape
from devices.shapes import characteristic

# How far from a Gaussian a replaced sum may be: in energy distance, and at its 0.1% quantiles.
DISTANCE_BOUND, TAIL_BOUND = 0.0005, 0.03
_FAN_INS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_ROWS_A_TERM = 3  # dense Gaussian inputs have a third of the rows as their effective fan-in
_FOR_THE_WORST_COLUMN = 2.0  # a typical column is given this much more, so that few reads fail their check


class AutoEngine(ExactEngine):
    """The inputs that dominate a read are drawn cell by cell, and a Gaussian stands for the rest."""

    name, chooses = "auto", True

    def __init__(self, shape: Shape, least_fan_in: int) -> None:
        super().__init__()
        self.shape = shape
        self.least_fan_in = least_fan_in
        self.inputs = 0
        self.exact_inputs = 0

    @classmethod
    def for_bank(cls, cells: Cells, spec: Spec) -> Engine:
        if (exact := ExactEngine.for_bank(cells, spec)).correlated:
            return exact
        if spec.shape.family == "gaussian":
            return GaussianEngine()
        least = least_fan_in(spec.shape)
        rows = split_evenly(len(cells.mean), spec.hardware.rows)[0].stop
        return cls(spec.shape, least) if least and _ROWS_A_TERM * least <= rows * len(cells.shapes) else exact

    @property
    def use(self) -> EngineUse:
        return EngineUse(
            "hybrid", self.least_fan_in, self.exact_inputs / self.inputs if self.inputs else None, DISTANCE_BOUND
        )

    def product(self, x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
        self.inputs += x.numel()
        if x.is_cuda or cells.shapes[0] != self.shape:  # a loaded state may have another shape
            self.exact_inputs += x.numel()
            return super().product(x, cells, rows, key, first_read)
        variances = cells.kept(Variances.of, rows)
        stream = (key, first_read, rows.start)
        alike = variances.relative.shape[1] == 1
        squares, split, fourth = split_dominant(
            x, variances, self.least_fan_in * (1 if alike else _FOR_THE_WORST_COLUMN)
        )
        y, relative = product(x, cells.mean[rows]), product(squares, variances.relative)
        if not alike and len(doubtful := (self.least_fan_in * fourth > relative.amin(1).square()).nonzero()[:, 0]):
            fourth = product(squares[doubtful].square_(), cells.kept(_fourth_powers, rows))
            failed = doubtful[relative[doubtful].square_().sub_(fourth, alpha=self.least_fan_in).amin(1) < 0]
            squares[failed], relative[failed], split[failed] = 0, 0, True
        add_noise(y, relative, variances.column_std, stream)
        self.exact_inputs += add_dominant(y, x, squares, split, cells, stream)
        return y


def _fourth_powers(cells: Cells, rows: slice) -> torch.Tensor:
    return cells.kept(Variances.of, rows).fourth_powers(cells, rows)


@lru_cache(maxsize=32)
def least_fan_in(shape: Shape) -> int | None:
    """From which a sum is within both bounds, or None if that is beyond 512.

    Two extremes stand for all sums of one effective fan-in: equal terms, and one large term among many tiny ones.
    """

    def within(fan_in: int) -> bool:
        equal = characteristic.of_scaled(shape, fan_in**-0.5) ** fan_in
        rest = np.exp(-(1 - fan_in**-0.5) * characteristic.FREQUENCIES**2 / 2)
        both = np.stack([equal, characteristic.of_scaled(shape, fan_in**-0.25) * rest])
        in_tails = all(abs(characteristic.tail_shift(each)) <= TAIL_BOUND for each in both)
        return in_tails and characteristic.distance_from_gaussian(both).max() <= DISTANCE_BOUND

    least = None
    for fan_in in reversed(_FAN_INS):
        if not within(fan_in):
            break
        least = fan_in
    return least
