"""The exact engine: y_j = sum_i x_i (mean_ij + scale_ij e_ij), with a fresh e_ij from the shape at every read."""

import math

import numpy as np
import torch

from crossbar.cells import Cells
from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.engines.engine import Engine
from crossbar.engines.inverse_cdf import inverse_cdf_table, normal_score_table
from crossbar.engines.kernel import correlated_product, noisy_product
from crossbar.engines.vectors import LANES
from crossbar.programming.spec import Spec
from crossbar.streams import derive
from crossbar.tile import split_evenly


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


class CorrelatedEngine(Engine):
    """For read noise that is correlated in time: a Gaussian copula on a sum of AR(1) processes.

    For each time constant a cell has a standard normal z, with z' = rho z + sqrt(1 - rho^2) e from one read to the
    next, where rho = exp(-read interval / time constant). Its noise is F^-1(Phi(sum sqrt(share) z)), so every read has
    exactly the shape F.

    `scores` holds each cell's z between calls, by plane and then by term. Read number 0 draws them afresh.
    """

    name, draws_shape, correlated = "exact", True, True
    scores: torch.Tensor

    def __init__(self, cells: Cells, spec: Spec) -> None:
        super().__init__()
        assert spec.hardware.read_interval
        rows, columns = cells.mean.shape
        interval = spec.hardware.read_interval
        self.terms = np.array([(-math.expm1(-interval / time) if time else 1, share) for time, share in spec.memory])
        self.row_tiles = split_evenly(rows, spec.hardware.rows)
        count = max(1, len(cells.shapes)) * len(self.terms)
        self.register_buffer("scores", torch.zeros(count, rows, columns + -columns % LANES), persistent=False)

    def product(self, x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
        self.scores = self.scores.float()
        total = x.new_zeros(len(x), cells.mean.shape[1])
        of_planes = self.scores.split(len(self.terms))
        for index, (mean, scale, shape) in enumerate(cells.terms(rows)):
            tables = inverse_cdf_table(GAUSSIAN), normal_score_table(shape)
            stream = derive(key, "plane", index), first_read, rows.start
            total += correlated_product(x, mean, scale, of_planes[index][:, rows], self.terms, tables, stream)
        return total

    def restore(self, stored: torch.Tensor | None) -> None:
        """Before a card gained a spectrum, as `pcm` has, it had one time constant or none. Then draw them afresh."""
        if stored is None or stored.shape != self.scores.shape:
            stored = torch.randn(self.scores.shape, generator=torch.Generator().manual_seed(0))
        self.scores.copy_(stored)

    def look_up(self, rows: torch.Tensor, cells: Cells, key: int, first_read: int) -> torch.Tensor:
        y = cells.mean.new_zeros(len(rows), cells.mean.shape[1])
        for tile in self.row_tiles:  # every cell's noise moves on, whether it is read or not
            driven = rows[:, None] == torch.arange(tile.start, tile.stop, device=rows.device)
            y += self.product(driven.to(y.dtype), cells, tile, key, first_read)
        return y
