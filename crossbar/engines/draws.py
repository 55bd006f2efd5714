"""Counter-based draws outside a product."""

import torch

from crossbar.engines.inverse_cdf import inverse_cdf_table
from crossbar.engines.kernel import unit_draws
from devices import Shape

GAUSSIAN = Shape("gaussian")
_PROCESSOR = torch.device("cpu")


def draws(
    shape: Shape,
    reads: int,
    columns: int,
    key: int,
    first_read: int = 0,
    row: int = 0,
    place: torch.device = _PROCESSOR,
) -> torch.Tensor:
    """(reads, columns) in float32: one row of unit cells, driven with 1."""
    return unit_draws((reads, columns), inverse_cdf_table(shape), key, first_read, row, place)
