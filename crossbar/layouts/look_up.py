"""An array that holds a table, as an embedding does."""

import torch

from crossbar.array import Array


class LookUp(Array):
    """Maps (reads, 1) of row numbers to (reads, outputs). Each read drives that row alone, with one pulse."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._read(self.readout.look_up, x[:, 0])
