"""Reads that each drive one row with 1, so that only that row's cells need a draw."""

import torch

from crossbar.cells import Cells
from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.streams import derive


def read_one_row(rows: torch.Tensor, cells: Cells, exact: bool, key: int, first_read: int) -> torch.Tensor:
    y = cells.mean[rows]
    planes = (
        zip(cells.scales[:, rows], cells.shapes, strict=True) if exact else [(cells.variance(rows).sqrt(), GAUSSIAN)]
    )
    for index, (scale, shape) in enumerate(planes):
        y.addcmul_(scale, draws(shape, len(y), y.shape[1], derive(key, "plane", index), first_read, 0, y.device))
    return y
