"""The exact engine: y_j = sum_i x_i (mean_ij + scale_ij e_ij), with a fresh e_ij from the shape at every read."""

import torch

from crossbar.cells import Cells
from crossbar.engines.correlated import CorrelatedEngine
from crossbar.engines.draws import draws
from crossbar.engines.engine import Engine
from crossbar.engines.kernel import noisy_product
from crossbar.engines.table import inverse_cdf_table
from crossbar.programming.spec import Spec
from crossbar.streams import derive


class ExactEngine(Engine):
    name, draws_shape = "exact", True

    @classmethod
    def for_bank(cls, cells: Cells, spec: Spec) -> Engine:
        if spec.memory:
            return CorrelatedEngine(cells, spec)
        return cls()

    def product(self, x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
        total = None
        for k, (mean, scale, shape) in enumerate(cells.kept(Cells.terms, rows)):
            y = noisy_product(x, mean, scale, inverse_cdf_table(shape), derive(key, "plane", k), first_read, rows.start)
            total = y if total is None else total.add_(y)
        assert total is not None
        return total

    def look_up(self, rows: torch.Tensor, cells: Cells, key: int, first_read: int) -> torch.Tensor:
        y = cells.mean[rows]
        if cells.kept(Cells.are_silent):
            return y
        for k, (scale, shape) in enumerate(zip(cells.scales[:, rows], cells.shapes, strict=True)):
            y.addcmul_(scale, draws(shape, len(y), y.shape[1], derive(key, "plane", k), first_read, 0, y.device))
        return y
