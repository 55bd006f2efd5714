"""One Gaussian draw for each output, from the summed variance. This assumes that shape does not matter."""

import torch

from crossbar.cells import Cells
from crossbar.engines.draws import GAUSSIAN, draws
from crossbar.streams import derive


def read_gaussian(x: torch.Tensor, cells: Cells, rows: slice, key: int, first_read: int) -> torch.Tensor:
    mean, std = x @ cells.mean[rows], (x.square() @ cells.variance(rows)).sqrt_()
    return mean.addcmul_(
        std, draws(GAUSSIAN, len(x), mean.shape[1], derive(key, "output"), first_read, rows.start, x.device)
    )
