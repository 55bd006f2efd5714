"""Error-feedback rounding (GPTQ, arXiv 2210.17323).

To minimise (w - q)^T H (w - q) for each column, round one row at a time, and let the rows that are not yet rounded
make up for its error. A large array takes them in order of falling H_ii.
With H = U U^T and U upper triangular, row i is rounded from
w_i + sum_k<i (w_k - q_k) U_ki / U_ii, and the error is the sum of (U_ii x what that rounding moved)^2.
"""

from collections.abc import Callable

import numpy as np
import torch

from devices.shapes.law import Floats

_ROWS_A_BLOCK, _MOST_PIVOTED = 64, 320
MOST_ROWS = 1024  # that make up for each other, so that time and memory follow the number of weights


class ErrorFeedback:
    """`damping`, a share of H's mean diagonal, is added to H, against overfitting to the calibration inputs."""

    def __init__(self, second_moments: torch.Tensor, damping: float) -> None:
        diagonal = second_moments.diagonal()
        damped = second_moments.to(torch.float64, copy=True)
        damped.diagonal().add_(damping * (float(diagonal.mean()) or 1.0))
        backwards = _least_pivots(damped.numpy()) if len(damped) <= _MOST_PIVOTED else diagonal.argsort(stable=True)
        self.order = backwards.flip(0)
        lower = torch.linalg.cholesky(damped.index_select(0, backwards).index_select(1, backwards))
        self._weights = lower.diagonal().square().flip(0)
        self._feedback = (lower / lower.diagonal()).T.float().flip(0, 1).contiguous()

    @property
    def power(self) -> torch.Tensor:
        """U_ii^2 for each row: what is left of its mean square input, once the rows after it have made up for it."""
        return self._weights.float()[self.order.argsort()]

    def round(self, wanted: torch.Tensor, nearest: Callable[[int, Floats], Floats]) -> torch.Tensor:
        """Of float32 (rows, columns). `nearest` rounds one row."""
        rest = wanted[self.order]
        feedback = self._feedback.numpy()
        rounded, errors = np.empty(wanted.shape, np.float32), rest.numpy()  # row by row, w becomes w - q
        for start in range(0, len(wanted), _ROWS_A_BLOCK):
            block = slice(start, start + _ROWS_A_BLOCK)
            targets = torch.addmm(rest[block], self._feedback[block, :start], rest[:start]).numpy()
            for k, row in enumerate(self.order[block].tolist(), start):
                chosen = rounded[row] = nearest(row, targets[k - start] + feedback[k, start:k] @ errors[start:k])
                errors[k] -= chosen
        return torch.from_numpy(rounded)


def _least_pivots(moments: Floats) -> torch.Tensor:
    """The order of a Cholesky factorisation that always takes the least pivot, which evens out the U_ii."""
    left = moments.diagonal().copy()
    factor = np.zeros_like(moments)
    order = []
    for step in range(len(moments)):
        order.append(row := int(left.argmin()))
        factor[step] = (moments[row] - factor[:step, row] @ factor[:step]) / np.sqrt(left[row])
        left -= factor[step] ** 2
        left[row] = np.inf
    return torch.tensor(order)
