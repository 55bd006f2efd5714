"""Reads that remember each other.

Each cell has a normal score that follows a first-order autoregression from read to read, and its noise is the shape's
quantile at that score. So every read has exactly the shape, and the scores correlate as exp(-t / correlation time).
"""

import math

import torch
from torch import nn

from crossbar.cells import Cells
from crossbar.engines.draws import GAUSSIAN
from crossbar.engines.kernel import correlated_product
from crossbar.engines.table import inverse_cdf_table, normal_score_table
from crossbar.engines.vectors import LANES
from crossbar.streams import derive


class CorrelatedEngine(nn.Module):
    """Holds the scores of one bank of cells between calls. Read number 0 starts them afresh."""

    scores: torch.Tensor

    def __init__(self, cells: Cells, reads_a_correlation_time: float) -> None:
        super().__init__()
        rows, columns = cells.mean.shape
        self.decay = -math.expm1(-1 / reads_a_correlation_time)
        self.register_buffer("scores", torch.zeros(max(1, len(cells.shapes)), rows, columns + -columns % LANES))

    def forward(self, x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
        self.scores, total = self.scores.float(), x.new_zeros(len(x), cells.mean.shape[1])
        for index, (mean, scale, shape) in enumerate(cells.terms(rows)):
            tables = inverse_cdf_table(GAUSSIAN), normal_score_table(shape)
            stream = derive(key, "plane", index), first_read, rows.start
            total += correlated_product(x, mean, scale, self.scores[index, rows], self.decay, tables, stream)
        return total
