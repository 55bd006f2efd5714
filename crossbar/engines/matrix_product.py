"""The plain matrix product."""

import torch

_FEWEST_COLUMNS, _LEAST_WORK = 16, 1 << 20
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """x @ matrix, with no gradient. Torch gives that to MKL, which on AMD's processors leaves AVX-512 unused, and
    takes twice as long as oneDNN does. The operator is the one that torch.compile calls."""
    large = matrix.shape[1] >= _FEWEST_COLUMNS and len(x) * matrix.numel() >= _LEAST_WORK
    if _HAS_ONEDNN and large and x.is_cpu and x.dtype == matrix.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(x, matrix.T, None, "none", [], "")
    return x @ matrix
